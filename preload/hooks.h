/* The hooks; see abi/heap_hooks.h. Each returns `result`, so that an interposed function can end in
 * a tail call of it, and the hook is then the only frame of this library on the stack. */
#pragma once

#include "abi/heap_hooks.h"
#include "entries.h"
#include "python_exit.h"

typedef word hook_function(word a, word b, word c, word d, word kind, word result);

__attribute__((visibility("hidden"))) hook_function hook_alloc, hook_free, hook_other;

extern __attribute__((visibility("hidden"))) word hook_calls, hook_bypass_mark;

static inline __attribute__((always_inline)) word fire(enum heap_hook_kind kind, word address,
                                                       word size, word weight, word result)
{
    if (python_exit_has_begun())
        return result;

    word number = __atomic_add_fetch(&hook_calls, 1, __ATOMIC_RELAXED);
    hook_function *hook = kind == HOOK_ALLOC                             ? hook_alloc
                          : kind == HOOK_FREE || kind == HOOK_MAYBE_FREE ? hook_free
                                                                         : hook_other;

    return hook(address, size, weight, 0, number << HEAP_HOOK_KIND_BITS | kind, result);
}
