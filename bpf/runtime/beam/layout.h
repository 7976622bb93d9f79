/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the walker knows of an Erlang emulator, and the frames that it makes. */
#pragma once

#include "abi/runtime.h"
#include "arch/arch.h"

#define BEAM_IS_ARM64 (ARCH_ELF_MACHINE == 183)

/* The JIT keeps the Erlang process and its stack pointer in these registers, and in
 * ARCH_EXTRA_REGISTER the address of its scheduler's register file. */
#define BEAM_PROCESS_REGISTER (BEAM_IS_ARM64 ? 21 : 13)
#define BEAM_STACK_REGISTER (BEAM_IS_ARM64 ? 20 : ARCH_SP_REGISTER)

#define BEAM_PROCESS_MAX_BYTES 512
#define BEAM_TOP_SLOTS 32

struct beam_range {
    uint64_t start;
    uint64_t bytes;
};

INLINE bool beam_range_holds(const struct beam_range *range, uint64_t address)
{
    return address - range->start < range->bytes;
}

/* The start of ErtsSchedulerData. */
struct beam_scheduler {
    uint64_t registers; /* on the thread's stack, as the JIT's one native frame */
    uint64_t timers[3];
    uint64_t thread; /* a pthread_t */
    uint64_t others[16];
    uint64_t process;
    uint32_t is_dirty;
    uint32_t padding;
    uint64_t number;
};

struct beam_mfa {
    uint64_t module;
    uint64_t function;
    uint64_t arity;
};

INLINE bool beam_is_atom(uint64_t term)
{
    return term % 64 == 0xb && term >> 37 == 0;
}

struct beam_layout {
    struct beam_range first_block; /* of generated code; a large system has more */
    struct beam_range shared;      /* the code that belongs to no module */
    struct beam_range loop;        /* the next three are parts of that */
    struct beam_range call_nif;
    struct beam_range call_bif;
    uint64_t normal_exit; /* the outermost return address of every Erlang process */

    /* The address of a number that grows before any module's memory is given to another. */
    uint64_t generation;

    /* Where the loop returns to, and how far above the register file its frame record is. */
    uint64_t loop_return;
    uint64_t loop_record;

    uint64_t register_bias;  /* of ARCH_EXTRA_REGISTER, from the start of the register file */
    uint64_t scheduler_slot; /* of a thread's scheduler, from its thread pointer */
    uint64_t thread_bias;    /* of the thread pointer, from the pthread_t */
    uint64_t has_frame_pointers;

    /* Offsets in Process. */
    uint64_t process_sp;
    uint64_t process_heap; /* its end follows */
    uint64_t process_ip;
    uint64_t process_function;
};

/* A sample has its frames in this order, and may lack any. In those that stand for code, `object`
 * is the address of an instruction and `check` the generation. */
enum beam_frame_kind {
    /* On a dirty scheduler. It is not shown. */
    BEAM_FRAME_DIRTY = 1,

    /* A NIF or a BIF: the atoms of its module and its name, and in `check` its arity. */
    BEAM_FRAME_FUNCTION,

    /* The innermost function, and then its callers. */
    BEAM_FRAME_CODE,

    /* Not shown. A function clears the slots of its frame late, so they may hold return addresses
     * of earlier calls, and only its code tells how many slots it has. `object` is its next
     * instruction. `detail` has a bit for each of the top slots that holds a return address, and
     * above those a bit for each that has become a frame. */
    BEAM_FRAME_SLOTS,

    /* In place of frames that are missing. */
    BEAM_FRAME_LOST,

    /* The scheduler's loop, at the depth of the JIT's native frame. */
    BEAM_FRAME_LOOP,
};

/* The frame is from the link register, and is a caller only if the function has no frame. */
#define BEAM_FRAME_IS_LINK 0x08

/* In BEAM_FRAME_SLOTS: `object` follows a call. */
#define BEAM_FRAME_IS_CALLING 0x10
