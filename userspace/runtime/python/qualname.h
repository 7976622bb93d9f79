/* Derives a function's qualified name before 3.11, whose code objects hold only the bare one. */
#pragma once

#include "runtime/python/object.h"

/* The answers so far, for one process. A zeroed one is empty. */
struct python_qualnames {
    struct python_qualname *slots; /* NULL until the first search */
    size_t debt_reads;             /* what searches have cost lately */
};

/* `line` has the bare name and the file of the frame's code. This qualifies the name where that can
 * be done for certain. `globals` is the address of the frame's. */
void python_qualify(struct python_qualnames *known, const struct python_reader *reader,
                    const struct runtime_frame *frame, uint64_t globals, struct runtime_line *line);

void python_qualnames_free(struct python_qualnames *known);
