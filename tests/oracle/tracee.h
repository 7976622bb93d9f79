/* A process that is stepped by ptrace: its registers, its memory and its instructions. Nothing here
 * uses the profiler's own decoders or offsets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "arch/arch.h"

struct registers {
    uint64_t ip;
    uint64_t numbered[ARCH_REGISTER_COUNT]; /* by DWARF number */
};

static inline uint64_t registers_sp(const struct registers *registers)
{
    return registers->numbered[ARCH_SP_REGISTER];
}

enum action {
    ACTION_OTHER,
    ACTION_CALL,
    ACTION_RETURN,
    ACTION_INDIRECT_JUMP,
    ACTION_COPY, /* may load the stack pointer with any value */
    ACTION_SYSTEM_CALL,
    ACTION_SIGNAL_RETURN,
};

/* Starts a command, which stops at its first instruction. Returns -1 where it cannot be traced. */
pid_t tracee_start(char **argv);

/* Lets it run, with threads that are not traced, and stops it again. Returns false if it ends. */
bool tracee_run_freely(pid_t pid, uint64_t ms);

/* Returns false where the thread has ended. Memory is read through the thread that was last asked.
 */
bool tracee_registers(pid_t tid, struct registers *out);

bool tracee_read(uint64_t address, void *out, size_t len);

/* What the next instruction does. */
enum action tracee_action(const struct registers *registers);

/* At a function's first instruction. */
uint64_t tracee_return_address(const struct registers *registers);

/* Where a signal handler will return to, by the stack pointer at its first instruction. */
struct frame_registers tracee_interrupted(uint64_t handler_sp);

bool tracee_catches(pid_t pid, int signal);

/* Runs one instruction, or enters the handler of `signal` unless that is 0. */
void tracee_step(pid_t tid, int signal);
