/* A short tour of what is awkward to unwind, for a tracer to follow instruction by instruction. */
#include <alloca.h>
#include <string.h>
#include <sys/wait.h>

#include "workload.h"

static int compare(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

FRAME void sort(int *numbers, size_t count)
{
    qsort(numbers, count, sizeof(*numbers), compare);
}

/* Both at once make gcc realign the stack through a register. */
FRAME void realigned(size_t count)
{
    _Alignas(256) int fixed[4] = {3, 1, 2, 0};
    int *sized = alloca(count * sizeof(int));

    memset(sized, 1, count * sizeof(int));
    sort(sized, count);
    sort(fixed, 4);
}

FRAME void spawn(void)
{
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork): its frame is what is tested
    pid_t child = vfork();

    if (!child)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
}

int main(int argc, char **argv)
{
    char text[64];

    realigned((size_t)argc + 2);
    spawn();
    snprintf(text, sizeof(text), "%.8s %f", argv[0], (double)thread_cpu_us());
    return !text[0];
}
