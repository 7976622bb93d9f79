#include "runtime/runtime.h"

static bool may_be_in(const char *file_name)
{
    (void)file_name;
    return false;
}

const struct runtime_ops php_runtime = {.name = "php", .title = "PHP", .may_be_in = may_be_in};
