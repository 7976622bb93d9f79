#include "unwind/replay_home.h"

#include "runtime/v8/walk.h"

REPLAY_WALKER(v8_walker);
