#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

struct error *library_load(const char *soname, const char *package,
                           const struct library_function *functions, size_t count)
{
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return error_new("%s; install %s", dlerror(), package);
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, functions[i].name);

        if (!address)
            return error_new("%s has no %s; upgrade %s", soname, functions[i].name, package);
        memcpy(functions[i].pointer, (const void *)&address, sizeof(address));
    }
    return NULL;
}
