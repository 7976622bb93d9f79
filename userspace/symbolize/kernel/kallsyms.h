/* The parser of kallsyms, and the worker's job of finding kernel symbols in one pass over it.
 *
 * Request: kallsyms; a 32-bit count and that many kernel_extents; sorted 64-bit addresses.
 * Reply:   the address of _stext, 0 where addresses are hidden; then for each symbol that holds one
 *          of the addresses its start, end and load ID (0 for the kernel proper), and its frames.
 *
 * A symbol ends at the next one, or with the kernel's text or its own extent if that comes first.
 * Loaded code that has no extent has no known end, and gets no name. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/u64_list.h"
#include "symbolize/kernel/kernel_extents.h"

#define KALLSYMS_MAX_REPLY_BYTES (16 * MIB)
#define KALLSYMS_PATH "/proc/kallsyms"

struct kernel_symbol {
    uint64_t start; /* 0 where the kernel hides its addresses */
    char type;
    const char *name;
    const char *tag;  /* its module, or "bpf"; "" in the kernel proper */
    const char *line; /* the text as far as the end of the name */
};

/* `symbol` is borrowed. */
typedef void kernel_symbol_visitor(void *context, const struct kernel_symbol *symbol);

/* Visits the symbols in the file's order. It stops some lines after `*is_done` has been set, which
 * saves the kernel from printing the rest. */
MUST_USE struct error *kallsyms_read(const char *path, kernel_symbol_visitor *visit, void *context,
                                     const bool *is_done);

MUST_USE struct error *kallsyms_job(const int *fds, struct span input, struct bytes *reply);

MUST_USE struct error *kallsyms_read_request(struct span input, struct kernel_extents *extents,
                                             struct u64_list *addresses);

/* Another job on kallsyms, whose request and reply are those of function_list.h. */
MUST_USE struct error *kallsyms_functions_job(const int *fds, struct span input,
                                              struct bytes *reply);
