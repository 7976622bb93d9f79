#include "python_exit.h"

#include "modules.h"

extern const char *own_name __asm__("program_invocation_short_name") __attribute__((weak));

int (*python_exit_test)(void);

/* "python", with or without a version. */
static bool is_interpreter(const char *name)
{
    for (const char *stem = "python"; *stem; stem++) {
        if (*name++ != *stem)
            return false;
    }
    return !*name || (*name >= '0' && *name <= '9');
}

static bool take_test(const struct module *module, void *context)
{
    word test = module_find(module, "Py_IsFinalizing").start; /* since 3.13 */

    (void)context;
    if (!test)
        test = module_find(module, "_Py_IsFinalizing").start;
    STORE(python_exit_test, (int (*)(void))test);
    return test;
}

__attribute__((constructor)) static void start(void)
{
    if (&own_name && own_name && is_interpreter(own_name))
        modules_visit(take_test, 0);
}
