/* A short tour of what is awkward to unwind, for the stack oracle to follow instruction by
 * instruction. It handles SIGUSR1 at any moment. With -DOPAQUE it also runs code that has no rule.
 */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "opaque.h"
#include "workload.h"

#define ASSEMBLY(name, body)                                                                       \
    void name(void (*)(void));                                                                     \
    extern const char name##_end[];                                                                \
    __asm__(".pushsection .text; .globl " #name ", " #name "_end; " #name ": " body "; ret;" #name \
            "_end: .popsection")

#ifdef __aarch64__
ASSEMBLY(plain_leaf, "sub sp, sp, 32; add sp, sp, 32");
ASSEMBLY(opaque_leaf, OPAQUE_CODE(""));
ASSEMBLY(framed, "stp x29, x30, [sp, -64]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 64");
#else
ASSEMBLY(plain_leaf, "push %rbp; xor %ebp, %ebp; pop %rbp");
ASSEMBLY(opaque_leaf, OPAQUE_CODE(""));
ASSEMBLY(framed, "push %rbp; mov %rsp, %rbp; sub $64, %rsp; call *%rdi; leave");
#endif

static char signal_stack[1 << 16], coroutine_stack[1 << 16];
static volatile long sink;
static sigjmp_buf landing;
static ucontext_t resumer, coroutine;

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
    plain_leaf(NULL);
#ifdef OPAQUE
    opaque_leaf(NULL);
#endif
}

FRAME void spawn(void)
{
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork): its frame is what is tested
    pid_t child = vfork();

    if (!child)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
}

static FRAME void count(void)
{
    sink++;
}

static FRAME void on_signal(int number)
{
    count();
    if (number == SIGUSR2)
        siglongjmp(landing, 1);
}

static FRAME void descend(int depth, int number)
{
    if (depth)
        descend(depth - 1, number);
    else if (number)
        raise(number);
    else
        siglongjmp(landing, 1);
    sink++;
}

FRAME void signals_and_jumps(void)
{
    stack_t other = {.ss_sp = signal_stack, .ss_size = sizeof(signal_stack)};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};

    CHECK(sigaltstack(&other, NULL) == 0 && sigaction(SIGUSR2, &action, NULL) == 0);
    descend(2, SIGUSR1);
    if (!sigsetjmp(landing, 1))
        descend(3, 0);
    if (!sigsetjmp(landing, 1))
        descend(3, SIGUSR2);
}

static FRAME void yields(void)
{
    count();
    CHECK(swapcontext(&coroutine, &resumer) == 0);
    count();
}

FRAME void switches(void)
{
    CHECK(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof(coroutine_stack)};
    coroutine.uc_link = &resumer;
    makecontext(&coroutine, yields, 0);
    CHECK(swapcontext(&resumer, &coroutine) == 0);
    CHECK(swapcontext(&resumer, &coroutine) == 0);
}

FRAME void through_jit(void)
{
    size_t len = (size_t)(framed_end - (const char *)framed);
    char *page = mmap(NULL, len, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(page != MAP_FAILED);
    memcpy(page, (const void *)framed, len);
    CHECK(mprotect(page, len, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(page, page + len);
    framed(count);
    ((void (*)(void (*)(void)))page)(count);
}

static FRAME void *in_thread(void *unused)
{
    realigned(3);
    return unused;
}

int main(int argc, char **argv)
{
    char text[64];
    pthread_t thread;

    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
                    NULL) == 0);
    realigned((size_t)argc + 2);
    spawn();
    signals_and_jumps();
    switches();
    through_jit();
    CHECK(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL));
    snprintf(text, sizeof(text), "%.8s %f", argv[0], 1e300 / (double)thread_cpu_us());
    return !text[0];
}
