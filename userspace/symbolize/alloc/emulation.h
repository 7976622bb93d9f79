/* Which instructions the kernel emulates at a uprobe. Any other is stepped, which takes a second
 * trap and makes the hit three or four times as dear. */
#pragma once

#include <stdbool.h>

#include "abi/heap_probes.h"
#include "base/bytes.h"

struct emulation {
    bool is_emulated;
    uint8_t condition; /* of a branch that BPF can follow, or ALLOC_NO_CONDITION */
};

/* For the whole instruction in `code`. It holds from Linux 5.10 on. */
struct emulation emulation_of(struct span code);
