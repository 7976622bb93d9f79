/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* All that the sampler and the unwinder know about arm64. */
#pragma once

#include "abi/types.h"

#define ARCH_NAME "arm64"
#define ARCH_MULTIARCH "aarch64-linux-gnu"
#define ARCH_ELF_MACHINE 183

/* DWARF register numbers. */
#define ARCH_RESULT_REGISTER 0
#define ARCH_EXTRA_REGISTER 19 /* the first that a callee has to keep */
#define ARCH_PHP_CALL_REGISTER 27
#define ARCH_PHP_OPLINE_REGISTER 28
#define ARCH_GO_G_REGISTER 28
#define ARCH_FP_REGISTER 29
#define ARCH_LINK_REGISTER 30
#define ARCH_SP_REGISTER 31
#define ARCH_REGISTER_COUNT 32
#define ARCH_RETURN_ADDRESS_COLUMN ARCH_LINK_REGISTER

/* A bit for each register that a callee has to keep: x19 to x29, and sp. */
#define ARCH_CALLEE_KEEPS_REGISTERS 0xbff80000u
#define ARCH_INSTRUCTION_ALIGNMENT 4

/* Where a thread's vector of thread-local blocks is noted, from its thread pointer. */
#define ARCH_GLIBC_DTV_OFFSET 0
#define ARCH_MUSL_DTV_OFFSET (-8)

/* A call leaves its return address in a register, and a frame record may be anywhere in its frame.
 */
#define ARCH_HAS_LINK_REGISTER 1
#define ARCH_CALL_PUSHES_BYTES 0

/* The ABI has no red zone, but Go keeps its caller's frame pointer just below the stack pointer. */
#define ARCH_RED_ZONE_BYTES 16

/* Go's signal handler takes this much stack when it fakes a call, for the link register. */
#define ARCH_GO_INJECTED_BYTES 16

/* Where a signal's saved registers are, from the stack pointer in its trampoline: past a siginfo,
 * the start of a ucontext and the address of the fault. */
#define ARCH_SIGNAL_REGISTERS_OFFSET (128 + 176 + 8)
#define ARCH_SIGNAL_IP_OFFSET (32 * sizeof(uint64_t))

INLINE uint64_t arch_signal_register_offset(uint32_t number)
{
    return number % ARCH_REGISTER_COUNT * sizeof(uint64_t);
}

/* The register of a C function's integer argument `index`, from 0 to 5. */
INLINE uint32_t arch_argument_register(uint32_t index)
{
    return index;
}

INLINE enum frame_edge arch_frame_edge(uint32_t code)
{
    /* stp x29, x30, [sp, #-N]!; paciasp, pacibsp, autiasp, autibsp; ret */
    if ((code & 0xffe07fff) == 0xa9a07bfd || (code & 0xffffff3f) == 0xd503233f ||
        code == 0xd65f03c0)
        return EDGE_BARE;
    return code == 0x910003fd ? EDGE_FP_SAVED : EDGE_NONE; /* mov x29, sp */
}

#define ARCH_SIGNS_RETURN_ADDRESSES 1
#define ARCH_COUNTS_UNMAPS 0

#ifdef __aarch64__

/* The bits of a user address that hold its signature: those that the kernel's size of addresses
 * leaves free. Where the CPU does not sign, xpaclri does nothing, and there are none. */
INLINE uint64_t arch_signature_bits(void)
{
    const uint64_t all = (1ULL << 55) - 1;
    register uint64_t link __asm__("x30") = all;

    __asm__("hint 7" : "+r"(link));
    return link ^ all;
}

#elif !defined(__bpf__)

/* For tests that replay arm64's memory on another machine, where addresses had 48 bits. */
INLINE uint64_t arch_signature_bits(void)
{
    return 0x7fULL << 48;
}

#else

/* A raw tracepoint's stack begins inside the helper that takes it. */
#define ARCH_HELPER_FRAMES 1

#define ARM64_MODE_BITS 0xf
#define ARM64_MODE_32_BIT 0x10
#define ARM64_MIN_KERNEL_STACK_BYTES (16 << 10)

/* The layout of struct user_pt_regs, which is part of the kernel's stable interface. */
struct arch_registers {
    uint64_t x[ARCH_SP_REGISTER];
    uint64_t sp, pc, pstate;
};

INLINE bool arch_in_user_mode(const struct arch_registers *registers)
{
    return !(registers->pstate & ARM64_MODE_BITS);
}

INLINE bool arch_in_foreign_abi(const struct arch_registers *registers)
{
    return registers->pstate & ARM64_MODE_32_BIT;
}

INLINE uint64_t arch_ip(const struct arch_registers *registers)
{
    return registers->pc;
}

INLINE uint64_t arch_sp(const struct arch_registers *registers)
{
    return registers->sp;
}

INLINE uint64_t arch_go_g(const struct arch_registers *registers)
{
    return registers->x[ARCH_GO_G_REGISTER];
}

INLINE uint64_t arch_link(const struct arch_registers *registers)
{
    return registers->x[ARCH_LINK_REGISTER];
}

/* At a function's entry, its integer argument `index`, from 0. Gives it in `value` and returns
 * NULL, or returns its address on the stack. Go leaves a word free below its arguments there. */
INLINE const void *arch_argument(const volatile struct arch_registers *from, uint32_t index,
                                 bool has_go_abi, uint64_t *value)
{
    uint32_t count = has_go_abi ? 16 : 8;

    if (index >= count)
        return (const uint64_t *)from->sp + has_go_abi + (index - count);
        /* The verifier allows only plain loads from a program's context. */
#pragma clang loop unroll(full)
    for (uint32_t number = 0; number < 16; number++) {
        uint64_t candidate = from->x[number];

        if (index == number)
            *value = candidate;
    }
    return 0;
}

/* By DWARF number. */
INLINE void arch_number_registers(uint64_t out[ARCH_REGISTER_COUNT],
                                  const volatile struct arch_registers *from)
{
#pragma clang loop unroll(full)
    for (uint32_t number = 0; number < ARCH_SP_REGISTER; number++)
        out[number] = from->x[number];
    out[ARCH_SP_REGISTER] = from->sp;
}

/* Where a register is in struct arch_registers. */
INLINE uint64_t arch_register_offset(uint32_t number)
{
    return number % ARCH_REGISTER_COUNT * sizeof(uint64_t);
}

INLINE void arch_move_to(struct arch_registers *registers, uint64_t ip, uint64_t sp)
{
    registers->pc = ip;
    registers->sp = sp;
}

/* No probe stands on a conditional branch for the sake of its outcome. */
INLINE uint64_t arch_condition_holds(const struct arch_registers *registers __attribute__((unused)),
                                     uint32_t condition __attribute__((unused)))
{
    return 0;
}

/* For kernels without bpf_task_pt_regs. They are at the top of a stack of whole pages. */
#define ARCH_SAVED_USER_REGISTERS(kernel_stack, page_bytes)                                        \
    ((const char *)(kernel_stack) +                                                                \
     ((page_bytes) > ARM64_MIN_KERNEL_STACK_BYTES ? (page_bytes) : ARM64_MIN_KERNEL_STACK_BYTES) - \
     bpf_core_type_size(struct pt_regs))

/* A field of struct task_struct. C libraries put a thread's own block at the top of its stack.
 * The kernel sets it in clone and at each switch, so a main thread's is 0 until its first. */
#define ARCH_TASK_THREAD_POINTER thread.uw.tp_value

#endif
