#include "unwind/replay_home.h"

#include "runtime/luajit/walk.h"

REPLAY_WALKER(luajit_walker);
