/* plugin_user LIBRARY MS: loads the library, waits at the gate, and runs it. */
#include <dlfcn.h>

#include "workload.h"

int main(int argc, char **argv)
{
    CHECK(argc == 3);

    void *library = dlopen(argv[1], RTLD_NOW);

    CHECK(library);
    gate();
    ((void (*)(long))dlsym(library, "plugin_run"))(number(argv[2]));
    return 0;
}
