/* Names a Method, with the source line of a place in its bytecode. */
#pragma once

#include "runtime/hotspot/vm.h"

#define METHOD_NO_BCI (-1)

struct method {
    struct vm_object fixed; /* its ConstMethod */
    uint64_t bytecodes;
    uint64_t bytecode_count;
};

bool method_read(const struct vm_view *view, uint64_t address, struct method *out);

/* Whether the bytecode at `bci` can be a call. */
bool method_calls_at(const struct vm_view *view, const struct method *method, int64_t bci);

/* Returns false where the method's class is not intact. */
bool method_name(const struct vm_view *view, const struct method *method, int64_t bci,
                 struct runtime_line *out);
