/* frames SHAPE MS: spends MS below one kind of frame. main calls the function named SHAPE, and
 * most shapes end in hot(). */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "workload.h"

#define KIB 1024L
#define PAGE_BYTES (4 * KIB)
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static long ms;
static volatile long variable_bytes = 3000;
static char other_stack[256 * KIB] __attribute__((aligned(16)));

FRAME void hot(void)
{
    burn(ms);
}

FRAME void tiny_leaf(void)
{
    spin(20);
}

FRAME void calls_leaf(void)
{
    FOR_CPU_MS(ms) {
        for (int i = 0; i < 20000; i++)
            tiny_leaf();
    }
}

static void descend(long depth, long large_at);

static FRAME void large_frame(long depth)
{
    char space[128 * KIB];

    memset(space, 1, sizeof(space));
    KEEP(space);
    descend(depth, 0);
}

static FRAME void descend(long depth, long large_at)
{
    if (depth == 1)
        hot();
    else if (depth == large_at)
        large_frame(depth - 1);
    else
        descend(depth - 1, large_at);
}

FRAME void recursion(void)
{
    descend(500, 251);
}

/* Only the ends of its frame are ever touched, so the pages between them do not exist. */
FRAME void sparse_frame(void)
{
    char space[128 * KIB];

    KEEP(space);
    hot();
}

FRAME void huge_frame(void)
{
    char space[600 * KIB];

    memset(space, 1, sizeof(space));
    KEEP(space);
    hot();
}

static FRAME void wide(long depth, void (*bottom)(void))
{
    char space[4 * KIB];

    memset(space, 1, sizeof(space));
    KEEP(space);
    if (depth > 1)
        wide(depth - 1, bottom);
    else
        bottom();
}

FRAME void megabyte(void)
{
    wide(256, hot);
}

FRAME void with_alloca(void)
{
    KEEP(alloca(variable_bytes));
    hot();
}

FRAME void over_aligned(void)
{
    char space[256] __attribute__((aligned(256)));

    KEEP(space);
    hot();
}

/* With both, gcc keeps the caller's stack pointer in the frame, and says so in an expression. */
FRAME void realigned(void)
{
    char space[64] __attribute__((aligned(64)));

    KEEP(space);
    KEEP(alloca(variable_bytes));
    hot();
}

INLINE void handle(int number, void (*handler)(int), int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};

    CHECK(sigaction(number, &action, NULL) == 0);
}

/* Without libc, so that the signal interrupts the calling function itself. */
INLINE void signal_self(int number)
{
    system_call(SYS_kill, getpid(), number, 0);
}

static FRAME void handler(int number)
{
    hot();
    if (number == SIGILL)
        _exit(0);
}

static FRAME void outer_handler(int number)
{
    (void)number;
    signal_self(SIGUSR1);
}

FRAME void in_signal(void)
{
    handle(SIGUSR1, handler, 0);
    signal_self(SIGUSR1);
}

FRAME void nested_signals(void)
{
    handle(SIGUSR1, handler, 0);
    handle(SIGUSR2, outer_handler, 0);
    signal_self(SIGUSR2);
}

FRAME void alternate_stack(void)
{
    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof(other_stack)};

    CHECK(sigaltstack(&stack, NULL) == 0);
    handle(SIGUSR1, handler, SA_ONSTACK);
    signal_self(SIGUSR1);
}

#ifdef __aarch64__
static FRAME void traps_at_once(void)
{
    __asm__ volatile("udf 0");
}
#else
static FRAME __attribute__((naked)) void traps_at_once(void)
{
    __asm__("ud2");
}
#endif

/* The interrupted address is no return address: the byte before it is another function's. */
FRAME void first_instruction(void)
{
    handle(SIGILL, handler, 0);
    traps_at_once();
}

static FRAME __attribute__((noreturn)) void never_returns(void)
{
    hot();
    _exit(0);
}

/* Its return address lies past its own end. */
FRAME void last_instruction(void)
{
    never_returns();
}

static FRAME void *thread_main(void *unused)
{
    hot();
    return unused;
}

FRAME void in_thread(void)
{
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, thread_main, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}

FRAME void in_fork(void)
{
    if (fork() == 0)
        hot();
    wait(NULL);
}

static FRAME void coroutine(void)
{
    hot();
}

FRAME void in_context(void)
{
    static ucontext_t caller, callee;

    CHECK(getcontext(&callee) == 0);
    callee.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    callee.uc_link = &caller;
    makecontext(&callee, coroutine, 0);
    CHECK(swapcontext(&caller, &callee) == 0);
}

FRAME void through_jit(void)
{
#ifdef __aarch64__
    /* stp x29, x30, [sp, -80]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 80; ret */
    static const uint32_t code[] = {0xa9bb7bfd, 0x910003fd, 0xd63f0000, 0xa8c57bfd, 0xd65f03c0};
#else
    /* push %rbp; mov %rsp, %rbp; sub $64, %rsp; call *%rdi; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x40\xff\xd7\xc9\xc3";
#endif
    void *page = mmap(NULL, PAGE_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(page != MAP_FAILED);
    memcpy(page, code, sizeof(code));
    CHECK(mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(page, (char *)page + sizeof(code));
    ((void (*)(void (*)(void)))page)(hot);
}

FRAME void page_faults(void)
{
    static volatile char pages[256 * PAGE_BYTES] __attribute__((aligned(PAGE_BYTES)));

    FOR_CPU_MS(ms) {
        for (size_t at = 0; at < sizeof(pages); at += PAGE_BYTES)
            pages[at] = 1;
        CHECK(madvise((void *)pages, sizeof(pages), MADV_DONTNEED) == 0);
    }
}

FRAME void system_calls(void)
{
    FOR_CPU_MS(ms)
        getppid();
}

FRAME void reads_clock(void)
{
    struct timespec now;

    FOR_CPU_MS(ms) {
        for (int i = 0; i < 1000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
    }
}

/* Under LD_BIND_NOT, every call goes through the dynamic linker's resolver. */
FRAME void binds_lazily(void)
{
    FOR_CPU_MS(ms) {
        for (int i = 0; i < 1000; i++)
            KEEP(strtol("1", NULL, 10));
    }
}

FRAME void vforks(void)
{
    FOR_CPU_MS(ms) {
        if (vfork() == 0) /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
            _exit(0);
        wait(NULL);
    }
}

static FRAME void fork_children(void)
{
    for (long children = ms; children > 0; children--) {
        if (fork() == 0) {
            burn(1);
            _exit(0);
        }
        wait(NULL);
    }
}

FRAME void fork_storm(void)
{
    wide(40, fork_children);
}

static FRAME void drop_callers(char *callers)
{
    char *page = callers - (uintptr_t)callers % PAGE_BYTES;

    CHECK(madvise(page, PAGE_BYTES, MADV_DONTNEED) == 0);
    hot();
    _exit(0);
}

/* Gives back the page that holds its own return address. */
FRAME void paged_out(void)
{
    char space[4 * PAGE_BYTES];

    memset(space, 1, sizeof(space));
    KEEP(space);
    drop_callers((char *)__builtin_dwarf_cfa() - sizeof(void *));
}

/* Assembly, as people write it: BODY calls hot. */
#define ASSEMBLY(name, body)                                                                       \
    void name(void);                                                                               \
    __asm__(".pushsection .text; .globl " #name "; .type " #name ", @function; " #name ": " body   \
            "; ret; .size " #name ", . - " #name "; .popsection")
#define WITH_CFI(name, body) ASSEMBLY(name, ".cfi_startproc; " body "; .cfi_endproc")

#ifdef __aarch64__
#define PUSH "stp x29, x30, [sp, -16]!; .cfi_offset 29, -16; .cfi_offset 30, -8;"
#define PUSHED PUSH ".cfi_def_cfa_offset 16;"
#define CALL_AND_POP "bl hot; ldp x29, x30, [sp], 16"

/* Its stack pointer cannot be traced, and its frame record is not at the top of its frame. */
ASSEMBLY(without_cfi, "stp x29, x30, [sp, -64]!; mov x29, sp; sub x0, sp, 200; and sp, x0, -64;"
                      "bl hot; mov sp, x29; ldp x29, x30, [sp], 64");
WITH_CFI(frame_in_rbx, "stp x19, x30, [sp, -16]!; .cfi_offset 19, -16; .cfi_offset 30, -8;"
                       "mov x19, sp; .cfi_def_cfa 19, 16; sub x0, sp, 200; and sp, x0, -64;"
                       "bl hot; mov sp, x19; ldp x19, x30, [sp], 16");
/* CFA = *(sp + 8) + 16 */
WITH_CFI(saved_stack_pointer,
         PUSHED "mov x1, sp; sub x0, sp, 200; and sp, x0, -64; str x1, [sp, 8];"
                ".cfi_escape 0x0f, 5, 0x8f, 8, 0x06, 0x23, 16; bl hot;"
                "ldr x1, [sp, 8]; mov sp, x1; ldp x29, x30, [sp], 16");
WITH_CFI(restores_nothing, PUSHED ".cfi_escape 0x0b;" CALL_AND_POP);
WITH_CFI(odd_expression, PUSHED ".cfi_escape 0x0f, 4, 0x8f, 0, 0x12, 0x1e;" CALL_AND_POP);
/* It claims that its return address is still in the link register, which leads back to itself. */
WITH_CFI(circular, "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16;" CALL_AND_POP);
WITH_CFI(beyond_the_stack, PUSH ".cfi_def_cfa_offset 0x40000000;" CALL_AND_POP);
WITH_CFI(returns_to_data, "stp x29, x30, [sp, -16]!; mov x0, sp; stp x0, x0, [sp, -16]!;"
                          ".cfi_def_cfa_offset 16; .cfi_offset 30, -8; bl hot; add sp, sp, 16;"
                          "ldp x29, x30, [sp], 16");
WITH_CFI(returns_to_zero, "stp x29, x30, [sp, -16]!; stp x30, xzr, [sp, -16]!;"
                          ".cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8;"
                          "bl hot; add sp, sp, 16; ldp x29, x30, [sp], 16");
#else
ASSEMBLY(without_cfi, "push %rbp; mov %rsp, %rbp; call hot; pop %rbp");
WITH_CFI(frame_in_rbx, "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; mov %rsp, %rbx;"
                       ".cfi_def_cfa_register %rbx; sub $200, %rsp; and $-64, %rsp; call hot;"
                       "mov %rbx, %rsp; pop %rbx");
/* CFA = *(rsp + 8) + 8, as in OpenSSL. */
WITH_CFI(saved_stack_pointer, "mov %rsp, %rax; sub $200, %rsp; and $-64, %rsp; mov %rax, 8(%rsp);"
                              ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8; call hot;"
                              "mov 8(%rsp), %rsp");
/* DW_CFA_restore_state, with no state remembered. */
WITH_CFI(restores_nothing, "push %rax; .cfi_escape 0x0b; call hot; pop %rax");
/* CFA = rsp * rsp */
WITH_CFI(odd_expression, "push %rax; .cfi_escape 0x0f, 4, 0x77, 0, 0x12, 0x1e; call hot; pop %rax");
/* Its caller would be itself, at the same place on the stack. */
WITH_CFI(circular, "push %rax; .cfi_def_cfa_offset 0; call hot; pop %rax");
WITH_CFI(beyond_the_stack, "push %rax; .cfi_def_cfa_offset 0x40000000; call hot; pop %rax");
/* They tell of only one of their pushes. One that told of none would be traced instead. */
#define TOLD_PUSH "push %rax; .cfi_def_cfa_offset 16;"
WITH_CFI(returns_to_data, TOLD_PUSH "push %rsp; push %rsp; call hot; add $24, %rsp");
WITH_CFI(returns_to_zero, TOLD_PUSH "push $0; push $0; call hot; add $24, %rsp");
#endif

// clang-format off
#define SHAPES(X)                                                                                  \
    X(hot) X(calls_leaf) X(recursion) X(sparse_frame) X(megabyte) X(with_alloca) X(over_aligned)   \
    X(realigned) X(in_signal) X(nested_signals) X(alternate_stack) X(first_instruction)            \
    X(last_instruction) X(in_thread) X(in_fork) X(in_context) X(through_jit) X(page_faults)        \
    X(system_calls) X(reads_clock) X(binds_lazily) X(vforks) X(fork_storm) X(paged_out)            \
    X(without_cfi) X(frame_in_rbx) X(saved_stack_pointer) X(restores_nothing) X(odd_expression)    \
    X(circular) X(beyond_the_stack) X(returns_to_data) X(returns_to_zero) X(far_away)            \
    X(huge_frame)
// clang-format on

/* The linker can be told to give this section a segment of its own. */
FRAME __attribute__((section("far_text"))) void far_away(void)
{
    hot();
}

int main(int argc, char **argv)
{
#define ROW(name) {#name, name},
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {SHAPES(ROW)};

    CHECK(argc == 3);
    ms = number(argv[2]);
    for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++) {
        if (strcmp(argv[1], shapes[i].name) == 0) {
            shapes[i].run();
            return 0;
        }
    }
    return 2;
}
