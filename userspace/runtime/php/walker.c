#include "unwind/replay_home.h"

#include "runtime/php/walk.h"

REPLAY_WALKER(php_walker);
