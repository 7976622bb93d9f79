/* places kernel|vdso|plt|bpf|old-bpf MS: spends MS in code that is not in a program's own
 * functions. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "workload.h"

#define BPF_ADDITIONS 2000

FRAME void in_kernel(long ms)
{
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);

    FOR_CPU_MS(ms)
        CHECK(system_call(SYS_read, zero, (long)buffer, sizeof(buffer)) > 0);
}

/* time() is a named function of the vdso that does all its work itself. */
FRAME void in_vdso(long ms)
{
    FOR_CPU_MS(ms) {
        for (int i = 0; i < 100000; i++)
            time(NULL);
    }
}

/* An interrupt lands on the instruction after a slow one, and so almost never in a stub. Here the
 * call to the stub is slow, because it reads its target from outside the cache. */
FRAME void in_plt(long ms)
{
#ifdef __aarch64__
    /* Only an emulator that counts instructions interrupts each of them alike. */
    FOR_CPU_MS(ms) {
        for (long i = 0; i < 1000; i++)
            __asm__ volatile("bl labs" : : : "x0", "x1", "x16", "x17", "x30", "cc");
    }
#else
    static const void *stub;

    __asm__("lea labs@PLT(%%rip), %0" : "=r"(stub));
    FOR_CPU_MS(ms) {
        for (int i = 0; i < 1000; i++)
            __asm__ volatile("clflush %0; mfence; call *%0"
                             :
                             : "m"(stub)
                             : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "cc");
    }
#endif
}

/* The program is attached to nothing: it runs only on this thread's request. It stays loaded
 * until the gate opens. */
static long load_bpf(const char *name)
{
    static struct bpf_insn code[BPF_ADDITIONS + 2];
    static union bpf_attr load;
    long program;

    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K};
    for (int i = 1; i <= BPF_ADDITIONS; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_ADD | BPF_X};
    code[BPF_ADDITIONS + 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (uintptr_t)code;
    load.insn_cnt = BPF_ADDITIONS + 2;
    load.license = (uintptr_t) "Apache-2.0";
    snprintf(load.prog_name, sizeof(load.prog_name), "%s", name);
    program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
    CHECK(program >= 0);
    return program;
}

FRAME void in_bpf(long program, long ms)
{
    static const char packet[64];
    static union bpf_attr run;

    run.test.prog_fd = program;
    run.test.data_in = (uintptr_t)packet;
    run.test.data_size_in = sizeof(packet);
    run.test.repeat = 1000;
    FOR_CPU_MS(ms) {
        union bpf_attr request = run;

        CHECK(system_call(SYS_bpf, BPF_PROG_TEST_RUN, (long)&request, sizeof(request)) == 0);
    }
}

/* The first program is loaded before the first gate, and the second is likely to take its place. */
FRAME void replace_bpf(long ms)
{
    long program = load_bpf("early_bird");

    gate();
    in_bpf(program, ms);
    close((int)program);
    usleep(200000); /* it is freed after a grace period */
    load_bpf("late_comer");
    gate();
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    if (strcmp(argv[1], "kernel") == 0)
        in_kernel(number(argv[2]));
    else if (strcmp(argv[1], "vdso") == 0)
        in_vdso(number(argv[2]));
    else if (strcmp(argv[1], "plt") == 0)
        in_plt(number(argv[2]));
    else if (strcmp(argv[1], "old-bpf") == 0)
        replace_bpf(number(argv[2]));
    else
        in_bpf(load_bpf("late_comer"), number(argv[2])), gate();
    return 0;
}
