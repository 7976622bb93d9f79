/* reloader TOTAL_MS MS PATH FIRST SECOND [keep-times]: writes the two libraries over PATH in turn,
 * and each time loads it, runs it for MS and unloads it, from a caller of the library's own.
 * With keep-times, PATH always gets one modification time, as from `cp -p`.
 *
 * reloader patch MS PATH FIRST SECOND: writes the second over the first while that stays loaded. */
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "workload.h"

typedef void plugin_function(long);

static void write_over(const char *path, const char *source, int flags, int keeps_times)
{
    int from = open(source, O_RDONLY);
    int to = open(path, O_WRONLY | O_CREAT | flags, 0755);
    struct stat status;

    CHECK(from >= 0 && to >= 0 && !fstat(from, &status));
    CHECK(sendfile(to, from, NULL, status.st_size) == status.st_size);
    CHECK(!keeps_times || !futimens(to, (struct timespec[]){{1, 0}, {1, 0}}));
    CHECK(!close(from) && !close(to));
}

INLINE void run_plugin(const char *path, long ms, int stays)
{
    void *library = dlopen(path, RTLD_NOW);

    CHECK(library);
    ((plugin_function *)dlsym(library, "plugin_run"))(ms);
    CHECK(stays || !dlclose(library));
}

FRAME void first_phase(const char *path, long ms, int stays)
{
    run_plugin(path, ms, stays);
}

FRAME void second_phase(const char *path, long ms, int stays)
{
    run_plugin(path, ms, stays);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 6);

    const char *path = argv[3];
    long ms = number(argv[2]);

    if (!strcmp(argv[1], "patch")) {
        write_over(path, argv[4], O_TRUNC, 0);
        first_phase(path, ms, 1);
        write_over(path, argv[5], 0, 0);
        second_phase(path, ms, 1);
        _exit(0);
    }
    for (long spent = 0; spent < number(argv[1]); spent += 2 * ms) {
        write_over(path, argv[4], O_TRUNC, argc > 6);
        first_phase(path, ms, 0);
        write_over(path, argv[5], O_TRUNC, argc > 6);
        second_phase(path, ms, 0);
    }
    return 0;
}
