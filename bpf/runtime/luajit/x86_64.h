/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* LuaJIT's registers and native frame on x86-64, from vm_x64.dasc. */
#pragma once

#include "arch/arch.h"

#define LUAJIT_BASE_REGISTER 1   /* rdx, which a call loses */
#define LUAJIT_KEEPER_REGISTER 6 /* rbp: the base, around a call for which it is not saved */
#define LUAJIT_PC_REGISTER 3
#define LUAJIT_GLOBAL_REGISTER 14 /* points to the dispatch table, behind the global state */

/* A helper pushes the registers that it borrows first. */
#define LUAJIT_PUSHED_WORDS 8

struct __attribute__((may_alias)) luajit_entry {
    uint64_t temporary;
    int32_t result_count;
    int32_t error_handler;
    uint64_t thread;
    uint64_t pc;
    uint64_t previous;
    uint64_t r14_and_r15[2];
    uint64_t caller_extra;
    uint64_t caller_fp;
    uint64_t return_address;
};
ASSERT_SIZE(struct luajit_entry, 80);

INLINE uint64_t luajit_keeper(const struct frame_registers *registers)
{
    return registers->fp;
}
