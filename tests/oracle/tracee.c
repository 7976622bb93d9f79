#include "tracee.h"

#include <elf.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

#define BLOCK_BYTES 1024
#define CACHED_BLOCKS 8

/* Holds until the next stop. */
static struct {
    pid_t tid;
    size_t count;
    uint64_t addresses[CACHED_BLOCKS];
    uint8_t blocks[CACHED_BLOCKS][BLOCK_BYTES];
} memory;

pid_t tracee_start(char **argv)
{
    const long options = PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    pid_t pid = fork();
    int status;

    if (!pid) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        if (!ptrace(PTRACE_TRACEME, 0, NULL, NULL))
            execvp(argv[0], argv);
        perror(argv[0]);
        _exit(1);
    }
    if (waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status) ||
        ptrace(PTRACE_SETOPTIONS, pid, NULL, options))
        return -1;
    return pid;
}

bool tracee_run_freely(pid_t pid, uint64_t ms)
{
    int status;

    if (ptrace(PTRACE_SETOPTIONS, pid, NULL, (long)PTRACE_O_EXITKILL) ||
        ptrace(PTRACE_CONT, pid, NULL, NULL))
        return false;
    usleep((useconds_t)ms * 1000);
    return !tgkill(pid, pid, SIGSTOP) && waitpid(pid, &status, 0) == pid && WIFSTOPPED(status) &&
           WSTOPSIG(status) == SIGSTOP;
}

static const uint8_t *block_at(uint64_t address)
{
    for (size_t i = 0; i < memory.count && i < CACHED_BLOCKS; i++) {
        if (memory.addresses[i] == address)
            return memory.blocks[i];
    }

    size_t slot = memory.count % CACHED_BLOCKS;

    if (process_vm_readv(memory.tid, &(struct iovec){memory.blocks[slot], BLOCK_BYTES}, 1,
                         &(struct iovec){(void *)address, BLOCK_BYTES}, 1, 0) != BLOCK_BYTES)
        return NULL;
    memory.count++;
    memory.addresses[slot] = address;
    return memory.blocks[slot];
}

bool tracee_read(uint64_t address, void *out, size_t len)
{
    for (uint8_t *to = out; len;) {
        size_t offset = address % BLOCK_BYTES;
        size_t part = len < BLOCK_BYTES - offset ? len : BLOCK_BYTES - offset;
        const uint8_t *block = block_at(address - offset);

        if (!block)
            return false;
        memcpy(to, block + offset, part);
        to += part, address += part, len -= part;
    }
    return true;
}

static uint64_t word_at(uint64_t address)
{
    uint64_t word = 0;

    tracee_read(address, &word, sizeof(word));
    return word;
}

static bool read_registers(pid_t tid, struct user_regs_struct *out)
{
    memory.tid = tid;
    memory.count = 0;
    return !ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &(struct iovec){out, sizeof(*out)});
}

bool tracee_catches(pid_t pid, int signal)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/status", pid);
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *gone = file_read(path, 64 * KIB, &text);
    const char *caught = gone ? NULL : strstr((const char *)text.items, "SigCgt:");

    return caught && strtoull(caught + strlen("SigCgt:"), NULL, 16) >> (signal - 1) & 1;
}

#ifdef __aarch64__

enum action tracee_action(const struct registers *registers)
{
    uint32_t word = 0;

    tracee_read(registers->ip, &word, sizeof(word));
    if (word >> 26 == 0x25 || (word & 0xfee00000) == 0xd6200000) /* bl, blr */
        return ACTION_CALL;
    if ((word & 0xfee00000) == 0xd6400000)
        return ACTION_RETURN;
    if ((word & 0xfee00000) == 0xd6000000)
        return ACTION_INDIRECT_JUMP;
    if (word == 0xd4000001)
        return registers->numbered[8] == SYS_rt_sigreturn ? ACTION_SIGNAL_RETURN
                                                          : ACTION_SYSTEM_CALL;
    return (word & 0xfffffc1f) == 0x9100001f ? ACTION_COPY : ACTION_OTHER; /* mov sp, xN */
}

uint64_t tracee_return_address(const struct registers *registers)
{
    return registers->numbered[ARCH_LINK_REGISTER];
}

struct frame_registers tracee_interrupted(uint64_t handler_sp)
{
    uint64_t context = handler_sp + sizeof(siginfo_t);

    return (struct frame_registers){.ip = word_at(context + offsetof(ucontext_t, uc_mcontext.pc)),
                                    .sp = word_at(context + offsetof(ucontext_t, uc_mcontext.sp))};
}

/* A step clears the exclusive monitor, so a store-exclusive would fail for ever. The tracer does
 * the store itself. */
static void pass_store_exclusive(pid_t tid, struct user_regs_struct *r)
{
    uint32_t word = 0;

    tracee_read(r->pc, &word, sizeof(word));
    if ((word & 0x3fe00000) != 0x08000000)
        return;

    uint64_t address = r->regs[word >> 5 & 31];
    uint64_t value = (word & 31) == 31 ? 0 : r->regs[word & 31];
    long stored = ptrace(PTRACE_PEEKDATA, tid, address, NULL);

    memcpy(&stored, &value, 1u << (word >> 30));
    ptrace(PTRACE_POKEDATA, tid, address, stored);
    r->regs[word >> 16 & 31] = 0;
    r->pc += sizeof(word);
    ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){r, sizeof(*r)});
}

bool tracee_registers(pid_t tid, struct registers *out)
{
    struct user_regs_struct r;

    if (!read_registers(tid, &r))
        return false;
    pass_store_exclusive(tid, &r);
    *out = (struct registers){r.pc, .numbered[ARCH_SP_REGISTER] = r.sp};
    memcpy(out->numbered, r.regs, sizeof(r.regs));
    return true;
}

#else

bool tracee_registers(pid_t tid, struct registers *out)
{
    struct user_regs_struct r;

    if (!read_registers(tid, &r))
        return false;
    *out = (struct registers){r.rip,
                              {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9,
                               r.r10, r.r11, r.r12, r.r13, r.r14, r.r15}};
    return true;
}

enum action tracee_action(const struct registers *registers)
{
    uint64_t address = registers->ip;
    uint8_t opcode = 0, next = 0;

    while (tracee_read(address++, &opcode, 1) &&
           ((opcode & 0xf0) == 0x40 || (opcode && strchr("\x2e\x3e\x64\x66\x67\xf2\xf3", opcode))))
        continue;
    tracee_read(address, &next, 1);
    if (opcode == 0xe8 || (opcode == 0xff && (next >> 3 & 7) == 2))
        return ACTION_CALL;
    if (opcode == 0xff && (next >> 3 & 7) == 4)
        return ACTION_INDIRECT_JUMP;
    if (opcode == 0xc2 || opcode == 0xc3)
        return ACTION_RETURN;
    if (opcode == 0x0f && next == 0x05)
        return registers->numbered[0] == SYS_rt_sigreturn ? ACTION_SIGNAL_RETURN
                                                          : ACTION_SYSTEM_CALL;
    return opcode == 0x89 || opcode == 0x8b ? ACTION_COPY : ACTION_OTHER;
}

uint64_t tracee_return_address(const struct registers *registers)
{
    return word_at(registers_sp(registers));
}

struct frame_registers tracee_interrupted(uint64_t handler_sp)
{
    uint64_t context = handler_sp + sizeof(uint64_t);

    return (struct frame_registers){
        .ip = word_at(context + offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP])),
        .sp = word_at(context + offsetof(ucontext_t, uc_mcontext.gregs[REG_RSP]))};
}

#endif

void tracee_step(pid_t tid, int signal)
{
    ptrace(PTRACE_SINGLESTEP, tid, NULL, (long)signal);
}
