/* plugin_host ROUNDS MS FIRST SECOND: each round opens, runs and closes the two libraries in turn,
 * each from a caller of its own. Prints how often the second took the first one's address.
 * With -DONE_CALLER, both are called from the same place. -DUNMAPS=n frees memory n times in each
 * run, as an allocator does. */
#include <dlfcn.h>
#include <stdint.h>
#include <sys/mman.h>

#include "workload.h"

INLINE uintptr_t run_plugin(const char *path, long ms)
{
    void *library = dlopen(path, RTLD_NOW);
    void (*run)(long);

    CHECK(library);
    run = (void (*)(long))dlsym(library, "plugin_run");
    CHECK(run);
#ifdef UNMAPS
    for (int i = 0; i < UNMAPS; i++) {
        void *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

        CHECK(page != MAP_FAILED && munmap(page, 1) == 0);
        run(ms / UNMAPS);
    }
#else
    run(ms);
#endif
    CHECK(dlclose(library) == 0);
    return (uintptr_t)run;
}

FRAME uintptr_t first_phase(const char *path, long ms)
{
    return run_plugin(path, ms);
}

FRAME uintptr_t second_phase(const char *path, long ms)
{
    return run_plugin(path, ms);
}

int main(int argc, char **argv)
{
    long reuses = 0;

    CHECK(argc == 5);
#ifdef ONE_CALLER
    for (uintptr_t turn = 0, last = 0; turn < 2 * (uintptr_t)number(argv[1]); turn++) {
        uintptr_t address = first_phase(argv[3 + turn % 2], number(argv[2]));

        reuses += turn % 2 && address == last;
        last = address;
    }
#else
    for (long round = number(argv[1]); round > 0; round--) {
        uintptr_t first = first_phase(argv[3], number(argv[2]));

        reuses += first == second_phase(argv[4], number(argv[2]));
    }
#endif
    printf("%ld\n", reuses);
    return 0;
}
