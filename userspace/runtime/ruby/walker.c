#include "unwind/replay_home.h"

#include "runtime/ruby/walk.h"

REPLAY_WALKER(ruby_walker);
