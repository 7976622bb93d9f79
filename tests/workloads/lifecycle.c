/* lifecycle MODE MS [PATH]: unusual ways for a process to come by its code. Each starts at a gate.
 *   pool         20 children spend MS each, one after another; then another gate
 *   orphan       the leader exits, and a thread loads the plugin PATH and runs it; another gate
 *   mremap       a function runs after its page was moved; another gate
 *   thread-exec  a thread that is not the leader spends MS, then execs "PATH MS"
 *   memfd        execs a copy of "PATH MS" that is only in memory */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "workload.h"

#define CODE_ALIGNMENT 65536 /* at least a page */

struct job {
    long ms;
    char *command[3];
    pthread_t leader;
};

FRAME void own_work(long ms)
{
    burn(ms);
}

static void run_pool(long ms)
{
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();

        if (child == 0) {
            own_work(ms);
            _exit(0);
        }
        CHECK(child > 0 && waitpid(child, NULL, 0) == child);
    }
    gate();
}

static void *outlive_leader(void *context)
{
    struct job *job = context;

    CHECK(pthread_join(job->leader, NULL) == 0);

    void *library = dlopen(job->command[0], RTLD_NOW);

    CHECK(library);
    ((void (*)(long))dlsym(library, "plugin_run"))(job->ms);
    gate();
    return NULL;
}

static void *exec_from_thread(void *context)
{
    struct job *job = context;

    own_work(job->ms);
    CHECK(execv(job->command[0], job->command) == 0);
    return NULL;
}

/* Its section follows .text, so its page holds no code that runs before exit. */
FRAME __attribute__((section("movable"), aligned(CODE_ALIGNMENT))) void moved(void)
{
    spin(500000);
}

static void run_moved(long ms)
{
    size_t page_bytes = (size_t)getpagesize();
    void *place = mmap(NULL, page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(mremap((void *)moved, page_bytes, page_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) ==
          place);
    FOR_CPU_MS(ms)
        ((void (*)(void))place)();
    gate();
    _exit(0);
}

static void exec_from_memory(char **command)
{
    int copy = memfd_create("copy", MFD_CLOEXEC);

    CHECK(sendfile(copy, open(command[0], O_RDONLY | O_CLOEXEC), NULL, INT32_MAX) > 0);
    CHECK(fexecve(copy, command, environ) == 0);
}

int main(int argc, char **argv)
{
    static struct job job; /* outlives the leader */
    pthread_t thread;

    CHECK(argc >= 3);
    job = (struct job){number(argv[2]), {argv[3], argv[2]}, pthread_self()};
    gate();
    if (!strcmp(argv[1], "pool")) {
        run_pool(job.ms);
    } else if (!strcmp(argv[1], "mremap")) {
        run_moved(job.ms);
    } else if (!strcmp(argv[1], "memfd")) {
        exec_from_memory(job.command);
    } else if (!strcmp(argv[1], "orphan")) {
        CHECK(pthread_create(&thread, NULL, outlive_leader, &job) == 0);
        pthread_exit(NULL);
    } else {
        CHECK(!strcmp(argv[1], "thread-exec"));
        CHECK(pthread_create(&thread, NULL, exec_from_thread, &job) == 0);
        pause();
    }
    return 0;
}
