/* The user registers of a perf sample, on the architecture that we run on. */
#pragma once

#include "arch/arch.h"
#include "capture/perf/record.h"

struct user_registers {
    uint64_t ip;
    uint64_t numbered[ARCH_REGISTER_COUNT]; /* by DWARF number; 0 where the sample has none */
};

/* The `sample_regs_user` that asks for all of them. */
uint64_t user_registers_mask(void);

/* Returns false unless the sample has at least the instruction, stack and frame pointers. */
bool user_registers_read(const struct sample_record *sample, struct user_registers *out);

/* For a task in the kernel: whether they fit a call of exit or exec. */
bool user_registers_may_end_program(const struct user_registers *registers);
