#include "unwind/replay_home.h"

#include "runtime/hotspot/walk.h"

REPLAY_WALKER(hotspot_walker);
