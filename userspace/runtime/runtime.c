#include "runtime/runtime.h"

const struct runtime_ops *const runtimes[RUNTIME_COUNT] = {
#define X(id, folder) [RUNTIME_##id] = &folder##_runtime,
    RUNTIMES(X)
#undef X
};
