#include "runtime/runtime.h"

static bool may_be_in(const char *file_name)
{
    (void)file_name;
    return false;
}

const struct runtime_ops python_runtime = {.name = "python", .title = "CPython", .may_be_in = may_be_in};
