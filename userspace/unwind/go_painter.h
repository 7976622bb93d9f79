/* What go_paint.c shares with go_paint_x86_64.c and go_paint_arm64.c.
 *
 * Compiled Go needs only its frame sizes. The rest is for the few functions of the runtime's
 * assembly that move to another stack, or that a signal handler makes a thread call. They are known
 * by name, and the places in them by their instructions. Where those are not the expected ones, the
 * stack ends as truncated. */
#pragma once

#include "elf/go_table.h"
#include "unwind/canvas.h"

#define GO_ASSEMBLY_MAX_BYTES 1024

enum go_role {
    GO_PLAIN,
    GO_MCALL,
    GO_MORESTACK,
    GO_SYSTEMSTACK,
    GO_ASMCGOCALL,
    GO_CLONE,
    GO_SIGTRAMP,
    GO_SIGRETURN,
    GO_INJECTED,
    GO_INJECTOR,
    GO_EXECUTE,
    GO_ROLE_COUNT,
};

struct go_painter {
    const struct machine_code *region;
    struct go_table *table;
    uint32_t index;
    struct go_function function;
};

/* Leaves alone what has a rule, and what lies past the function. */
void go_fill(const struct go_painter *painter, uint64_t from, uint64_t to, struct unwind_rule rule);

/* For the frame while it waits for a call. A `return_address` of 0 is none. */
void go_fill_call(const struct go_painter *painter, uint64_t return_address,
                  struct unwind_rule rule);

/* runtime.systemstack reads the fields of `g` and `m` that the walk reads, so its instructions give
 * the offset of m.curg, which changes between releases, and confirm the others. */
bool go_find_systemstack(const struct go_painter *painter, struct go_function *out);

/* The architecture's part. */
void go_paint_function(const struct go_painter *go, enum go_role role);
