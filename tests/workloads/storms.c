/* storms forks COUNT: starts COUNT short children, 20 at a time; every fourth runs another program.
 * storms threads COUNT: starts COUNT threads that end at once, one at a time.
 * storms libraries COUNT TEMPLATE FOLDER: opens, runs, closes and deletes COUNT copies of
 * plugin.c's library, built with -DHOT=hot_XXXXXXXXXXXX. Each copy has its own name for that
 * function. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

#include "workload.h"

#define BLANK "XXXXXXXXXXXX"

FRAME void in_storm_child(void)
{
    spin(300000);
}

static void fork_storm(long count)
{
    for (long i = 1; i <= count; i++) {
        pid_t pid = fork();

        CHECK(pid >= 0);
        if (!pid) {
            in_storm_child();
            if (i % 4 == 0)
                CHECK(execlp("true", "true", NULL) == 0);
            _exit(0);
        }
        while ((i % 20 == 0 || i == count) && wait(NULL) > 0)
            continue;
    }
}

static void *end_at_once(void *unused)
{
    return unused;
}

static void thread_storm(long count)
{
    for (pthread_t thread; count--;)
        CHECK(!pthread_create(&thread, NULL, end_at_once, NULL) && !pthread_join(thread, NULL));
}

FRAME void run_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    CHECK(library);

    void (*run)(long) = (void (*)(long))dlsym(library, "plugin_run");

    CHECK(run);
    run(2);
    CHECK(dlclose(library) == 0);
}

static void library_storm(long count, const char *template, const char *folder)
{
    static char image[1 << 20];
    int fd = open(template, O_RDONLY);

    CHECK(fd >= 0);

    ssize_t len = read(fd, image, sizeof(image));

    CHECK(len > 0 && close(fd) == 0);

    char *blank = memmem(image, (size_t)len, BLANK, strlen(BLANK));
    char name[32], path[4096];

    CHECK(blank);
    for (long i = 0; i < 2 * count; i++) {
        snprintf(name, sizeof(name), "%08d%04ld", getpid(), i % count);
        snprintf(path, sizeof(path), "%s/lib%s.so", folder, name);
        if (i >= count) {
            CHECK(unlink(path) == 0);
            continue;
        }
        memcpy(blank, name, strlen(BLANK));
        fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
        CHECK(fd >= 0 && write(fd, image, (size_t)len) == len && close(fd) == 0);
        run_library(path);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 || argc == 5);
    if (!strcmp(argv[1], "forks"))
        fork_storm(number(argv[2]));
    else if (!strcmp(argv[1], "threads"))
        thread_storm(number(argv[2]));
    else
        library_storm(number(argv[2]), argv[3], argv[4]);
    return 0;
}
