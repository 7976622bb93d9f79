/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* LuaJIT's registers and native frame on arm64, from vm_arm64.dasc. */
#pragma once

#include "arch/arch.h"

#define LUAJIT_BASE_REGISTER 19
#define LUAJIT_KEEPER_REGISTER 19 /* the base survives a call where it is */
#define LUAJIT_PC_REGISTER 21
#define LUAJIT_GLOBAL_REGISTER 22

/* A helper saves the registers that it borrows below its variables. */
#define LUAJIT_PUSHED_WORDS 24

struct __attribute__((may_alias)) luajit_entry {
    uint64_t previous;
    uint64_t pc;
    uint64_t thread;
    uint64_t temporary;
    int32_t multiple_results;
    int32_t error_handler;
    int32_t result_count;
    int32_t unused;
    uint64_t other_registers[17];
    uint64_t caller_extra;
    uint64_t caller_fp; /* the frame pointer points here, in traces too */
    uint64_t return_address;
};
ASSERT_SIZE(struct luajit_entry, 208);

INLINE uint64_t luajit_keeper(const struct frame_registers *registers)
{
    return registers->extra;
}
