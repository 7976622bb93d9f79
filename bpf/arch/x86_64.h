/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* All that the sampler and the unwinder know about x86-64. */
#pragma once

#include "abi/types.h"

#define ARCH_NAME "x86-64"
#define ARCH_MULTIARCH "x86_64-linux-gnu"
#define ARCH_ELF_MACHINE 62

/* DWARF register numbers. */
#define ARCH_RESULT_REGISTER 0 /* rax */
#define ARCH_EXTRA_REGISTER 3  /* rbx: the dynamic linker's lazy binding keeps its frame there */
#define ARCH_FP_REGISTER 6
#define ARCH_SP_REGISTER 7
#define ARCH_GO_G_REGISTER 14
#define ARCH_PHP_CALL_REGISTER 14
#define ARCH_PHP_OPLINE_REGISTER 15
#define ARCH_REGISTER_COUNT 16
#define ARCH_RETURN_ADDRESS_COLUMN 16

/* A bit for each register that a callee has to keep: rbx, rbp, rsp, r12 to r15. */
#define ARCH_CALLEE_KEEPS_REGISTERS 0xf0c8u
#define ARCH_INSTRUCTION_ALIGNMENT 1

/* Where a thread's vector of thread-local blocks is noted, from its thread pointer. */
#define ARCH_GLIBC_DTV_OFFSET 8
#define ARCH_MUSL_DTV_OFFSET 8

/* A call pushes its return address. */
#define ARCH_HAS_LINK_REGISTER 0
#define ARCH_CALL_PUSHES_BYTES 8
#define ARCH_LINK_REGISTER ARCH_REGISTER_COUNT
#define ARCH_GO_INJECTED_BYTES 0

/* Below the stack pointer, and safe from signals. An epilogue's rules point there. */
#define ARCH_RED_ZONE_BYTES 128

/* Where a signal's saved registers are, from the stack pointer in its trampoline. */
#define ARCH_SIGNAL_REGISTERS_OFFSET 40
#define ARCH_SIGNAL_IP_OFFSET (16 * sizeof(uint64_t))

/* Where a register is among those. Each hexadecimal digit is one register's place. */
INLINE uint64_t arch_signal_register_offset(uint32_t number)
{
    return (0x76543210fa89becdULL >> 4 * (number % ARCH_REGISTER_COUNT) & 0xf) * sizeof(uint64_t);
}

/* The register of a C function's integer argument `index`, from 0 to 5. */
INLINE uint32_t arch_argument_register(uint32_t index)
{
    return 0x982145 >> 4 * index & 0xf;
}

INLINE enum frame_edge arch_frame_edge(uint32_t code)
{
    /* push %rbp, then either encoding of mov %rsp, %rbp; or ret */
    if (code == 0xe5894855 || code == 0xec8b4855 || (code & 0xfe) == 0xc2)
        return EDGE_BARE;
    return code << 8 == 0xe5894800 || code << 8 == 0xec8b4800 ? EDGE_FP_SAVED : EDGE_NONE;
}

#define ARCH_SIGNS_RETURN_ADDRESSES 0
#define ARCH_COUNTS_UNMAPS 1

#ifndef __bpf__

INLINE uint64_t arch_signature_bits(void)
{
    return 0;
}

#else

#define ARCH_HELPER_FRAMES 0

#define X86_USER32_CS 0x23
#define X86_KERNEL_STACK_BYTES (16 << 10)

/* The layout of struct pt_regs, which is part of the kernel's stable interface. */
struct arch_registers {
    uint64_t r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    uint64_t orig_ax, ip, cs, flags, sp, ss;
};

INLINE bool arch_in_user_mode(const struct arch_registers *registers)
{
    return registers->cs & 3;
}

INLINE bool arch_in_foreign_abi(const struct arch_registers *registers)
{
    return (uint16_t)registers->cs == X86_USER32_CS;
}

INLINE uint64_t arch_ip(const struct arch_registers *registers)
{
    return registers->ip;
}

INLINE uint64_t arch_sp(const struct arch_registers *registers)
{
    return registers->sp;
}

INLINE uint64_t arch_go_g(const struct arch_registers *registers)
{
    return registers->r14;
}

INLINE uint64_t arch_link(const struct arch_registers *registers __attribute__((unused)))
{
    return 0;
}

/* At a function's entry, its integer argument `index`, from 0. Gives it in `value` and returns
 * NULL, or returns its address on the stack. */
INLINE const void *arch_argument(const volatile struct arch_registers *from, uint32_t index,
                                 bool has_go_abi, uint64_t *value)
{
    uint32_t count = has_go_abi ? 9 : 6;

    if (index >= count)
        return (const uint64_t *)from->sp + 1 + (index - count);
        /* Arrays would take a quarter of the BPF stack. */
#define ARGUMENT(number, c, go)                                                                    \
    if (index == (number)) {                                                                       \
        uint64_t in_c = from->c, in_go = from->go;                                                 \
        *value = has_go_abi ? in_go : in_c;                                                        \
    }
    ARGUMENT(0, di, ax)
    ARGUMENT(1, si, bx)
    ARGUMENT(2, dx, cx)
    ARGUMENT(3, cx, di)
    ARGUMENT(4, r8, si)
    ARGUMENT(5, r9, r8)
    ARGUMENT(6, r9, r9)
    ARGUMENT(7, r10, r10)
    ARGUMENT(8, r11, r11)
#undef ARGUMENT
    return 0;
}

/* By DWARF number. The verifier allows only plain loads from a program's context. */
INLINE void arch_number_registers(uint64_t out[ARCH_REGISTER_COUNT],
                                  const volatile struct arch_registers *from)
{
    out[0] = from->ax;
    out[1] = from->dx;
    out[2] = from->cx;
    out[3] = from->bx;
    out[4] = from->si;
    out[5] = from->di;
    out[6] = from->bp;
    out[7] = from->sp;
    out[8] = from->r8;
    out[9] = from->r9;
    out[10] = from->r10;
    out[11] = from->r11;
    out[12] = from->r12;
    out[13] = from->r13;
    out[14] = from->r14;
    out[15] = from->r15;
}

/* Where a register is in struct arch_registers. Each hexadecimal digit is one register's place. */
INLINE uint64_t arch_register_offset(uint32_t number)
{
    uint64_t place = 0x0123678904ed5bcaULL >> 4 * (number % ARCH_REGISTER_COUNT) & 0xf;

    return place * sizeof(uint64_t); /* not for the stack pointer */
}

INLINE void arch_move_to(struct arch_registers *registers, uint64_t ip, uint64_t sp)
{
    registers->ip = ip;
    registers->sp = sp;
}

/* Whether a branch is taken. `condition` is the low four bits of its opcode. */
INLINE uint64_t arch_condition_holds(const struct arch_registers *registers, uint32_t condition)
{
    uint64_t flags = registers->flags;
    uint64_t carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
    uint64_t sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
    uint64_t holding = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
                       parity << 5 | less << 6 | (less | zero) << 7;

    return (holding >> (condition >> 1 & 7) ^ condition) & 1;
}

/* For kernels without bpf_task_pt_regs. */
#define ARCH_SAVED_USER_REGISTERS(kernel_stack, page_bytes)                                        \
    ((const char *)(kernel_stack) + X86_KERNEL_STACK_BYTES - sizeof(struct arch_registers))

/* A field of struct task_struct. C libraries put a thread's own block at the top of its stack. */
#define ARCH_TASK_THREAD_POINTER thread.fsbase

/* A field of struct mm_struct that changes whenever code that has run is unmapped. */
#define ARCH_MM_UNMAP_COUNT context.tlb_gen.counter

#endif
