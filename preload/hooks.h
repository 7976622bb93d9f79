/* The hooks; see abi/heap_hooks.h. Each returns `result`, so that an interposed function can end in
 * a tail call of it, and the hook is then the only frame of this library on the stack. */
#pragma once

#include "abi/heap_hooks.h"
#include "entries.h"

typedef word hook_function(word a, word b, word c, word d, word kind, word result);

__attribute__((visibility("hidden"))) hook_function hook_alloc, hook_free, hook_other;
