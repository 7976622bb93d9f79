#include "unwind/replay_home.h"

#include "runtime/python/walk.h"

REPLAY_WALKER(python_walker);
