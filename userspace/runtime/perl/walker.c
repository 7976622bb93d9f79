#include "unwind/replay_home.h"

#include "runtime/perl/walk.h"

REPLAY_WALKER(perl_walker);
