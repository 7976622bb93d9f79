/* counted PAGES: waits at the gate with two threads. Then each of them, a later thread and a child
 * touch PAGES new pages, and it waits at the gate again. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

struct job {
    size_t pages;
    pthread_barrier_t start;
};

FRAME void *touch(void *context)
{
    size_t page = (size_t)getpagesize(), size = ((struct job *)context)->pages * page;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        ((volatile char *)memory)[at] = 1;
    munmap(memory, size);
    return NULL;
}

static void *wait_then_touch(void *context)
{
    pthread_barrier_wait(&((struct job *)context)->start);
    return touch(context);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);

    struct job job = {.pages = (size_t)number(argv[1])};
    pthread_t early, late;

    CHECK(pthread_barrier_init(&job.start, NULL, 2) == 0);
    CHECK(pthread_create(&early, NULL, wait_then_touch, &job) == 0);
    gate();
    wait_then_touch(&job);
    CHECK(pthread_create(&late, NULL, touch, &job) == 0);
    CHECK(pthread_join(early, NULL) == 0 && pthread_join(late, NULL) == 0);
    if (!fork())
        _exit(touch(&job) != NULL);
    CHECK(wait(NULL) > 0);
    gate();
    return 0;
}
