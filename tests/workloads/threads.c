/* threads MS NAME...: one thread for each name. Prints the thread IDs and waits at the gate; then
 * each thread spends MS. */
#include <pthread.h>
#include <sys/prctl.h>

#include "workload.h"

#define MAX_THREADS 16

struct worker {
    pthread_t thread;
    pthread_barrier_t *barrier;
    const char *name;
    long ms;
    pid_t tid;
};

FRAME void thread_work(long ms)
{
    burn(ms);
}

static void *thread_main(void *argument)
{
    struct worker *worker = argument;

    CHECK(prctl(PR_SET_NAME, worker->name) == 0);
    worker->tid = gettid();
    pthread_barrier_wait(worker->barrier);
    pthread_barrier_wait(worker->barrier);
    thread_work(worker->ms);
    return NULL;
}

int main(int argc, char **argv)
{
    struct worker workers[MAX_THREADS];
    pthread_barrier_t barrier;
    int count = argc - 2;

    CHECK(count >= 1 && count <= MAX_THREADS);
    CHECK(pthread_barrier_init(&barrier, NULL, count + 1) == 0);
    for (int i = 0; i < count; i++) {
        workers[i] = (struct worker){.barrier = &barrier, .name = argv[i + 2]};
        workers[i].ms = number(argv[1]);
        CHECK(pthread_create(&workers[i].thread, NULL, thread_main, &workers[i]) == 0);
    }
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < count; i++)
        dprintf(STDOUT_FILENO, "%d%c", workers[i].tid, i + 1 < count ? ' ' : '\n');
    gate();
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    return 0;
}
