/* Asks a worker for the functions of a file or of the kernel, and waits for the answer. */
#pragma once

#include "base/notice.h"
#include "process/named_file.h"
#include "symbolize/code/function_list.h"
#include "symbolize/symbolizer.h"

#define PROBE_KERNEL "kernel" /* in the place of a file */

struct function_source {
    const struct named_file *file; /* NULL for the kernel */
    const struct debug_search *debug;
    const struct notice_sink *notices;
};

/* `out` starts zeroed, and needs freeing whatever the result. */
MUST_USE struct error *probe_functions_read(const struct function_source *source,
                                            enum function_filter filter, const char *text,
                                            struct function_list *out);

/* Its signature, with its version where that is an old one. Caller frees. */
char *probe_function_title(const struct listed_function *function);
