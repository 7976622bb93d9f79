/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What V8's generated code keeps in which register, by DWARF's numbers. */
#pragma once

#include "arch/arch.h"

#if ARCH_HAS_LINK_REGISTER

#define V8_FUNCTION_REGISTER 1
#define V8_OFFSET_REGISTER 19
#define V8_BYTECODE_REGISTER 20
#define V8_ROOT_REGISTER 26
#define V8_CONTEXT_REGISTER 27

/* The root register points this far into its isolate. */
#define V8_ROOT_BIAS 256

/* Of the addresses that the kernel gives out unasked. */
#define V8_ADDRESS_BITS 48

/* The number that instructions, and the v8dbg_ symbols, have for a register. */
#define V8_ENCODED(number) (number)

#else

#define V8_ARGUMENT_COUNT_REGISTER 0 /* rax */
#define V8_CONTEXT_REGISTER 4        /* rsi */
#define V8_FUNCTION_REGISTER 5       /* rdi */
#define V8_BOUND_RETURN_REGISTER 8
#define V8_OFFSET_REGISTER 9
#define V8_SCRATCH_REGISTER 10
#define V8_BYTECODE_REGISTER 12
#define V8_ROOT_REGISTER 13

#define V8_ROOT_BIAS 128
#define V8_ADDRESS_BITS 47
#define V8_ENCODED(number) ((number) < 8 ? (number) + 2 : (number))

#endif
