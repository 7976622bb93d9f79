#include "unwind/replay_home.h"

#include "runtime/beam/walk.h"

REPLAY_WALKER(beam_walker);
