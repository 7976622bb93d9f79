/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the steps from a frame in the code cache to its caller have in common on both architectures.
 * A step changes the registers only if it finds a return address that can be one. */
#pragma once

#include "runtime/hotspot/blob.h"

#define STUB_MAX_FRAME_BYTES 4096
#define ADAPTER_MAX_ARGUMENT_BYTES 2048

/* A method has at most 65,535 locals, and its caller's stack pointer is just above them. */
#define INTERPRETER_MAX_LOCALS_BYTES (1 << 19)

enum call_kind {
    CALL_NONE,
    CALL_ELSEWHERE, /* or through a register */
    CALL_TO_BLOB,
    CALL_TO_FRAME_RECORD, /* in the blob, to code that begins by making a frame record */
};

enum stub_kind {
    STUB_OTHER,
    STUB_FRAMELESS,
    STUB_METHOD_HANDLES, /* frameless too */
    STUB_ADAPTER,
};

/* For the code of the interpreter that runs with a frame half made or gone. */
enum edge_step {
    EDGE_STEP_NONE, /* the frame is whole */
    EDGE_STEP_TAKEN,
    EDGE_STEP_FAILED,
};

INLINE enum edge_step hotspot_edge_step(bool has_caller)
{
    return has_caller ? EDGE_STEP_TAKEN : EDGE_STEP_FAILED;
}

INLINE bool hotspot_is_code(struct walk_home *home, uint64_t address)
{
    return hotspot_holds(&hotspot_layout(home)->code_cache, address);
}

/* Where the last call that hotspot_call_before found to enter the blob goes. */
INLINE uint64_t *hotspot_call_target(struct walk_home *home)
{
    return (uint64_t *)(walker_memory(home)->buffer + BUFFER_CALL_TARGET);
}

/* `top` is the address just above the return address. */
INLINE bool hotspot_return(struct walk_home *home, struct frame_registers *registers, uint64_t top,
                           bool has_saved_fp)
{
    struct frame_record record;

    if (!walk_read_frame_record(home, top - sizeof(record), &record) ||
        !hotspot_is_code(home, walk_unsigned(record.return_address)))
        return false;
    registers->ip = walk_unsigned(record.return_address);
    registers->sp = top;
    if (has_saved_fp)
        registers->fp = record.caller_fp;
    return true;
}

/* Whether the code returned to finds its frame by the frame pointer alone. */
INLINE bool hotspot_needs_no_sp(struct walk_home *home, uint64_t return_address)
{
    const struct hotspot_layout *layout = walker_layout(home);

    return hotspot_holds(&layout->interpreter, return_address) ||
           return_address == layout->call_stub_return;
}

/* By the frame pointer. On arm64 an interpreted caller keeps room for its whole expression stack,
 * and its callee's frame may lie within that, above `caller_sp`. */
INLINE bool hotspot_return_from_interpreter(struct walk_home *home,
                                            struct frame_registers *registers, uint64_t caller_sp)
{
    uint64_t rise = caller_sp - registers->fp - 1;
    bool is_above = rise < INTERPRETER_MAX_LOCALS_BYTES;

    if ((!is_above && !(ARCH_HAS_LINK_REGISTER && -rise < INTERPRETER_MAX_LOCALS_BYTES)) ||
        !hotspot_return(home, registers, registers->fp + sizeof(struct frame_record), true))
        return false;
    if (ARCH_HAS_LINK_REGISTER && hotspot_needs_no_sp(home, registers->ip))
        return true;
    registers->sp = caller_sp;
    return is_above;
}

/* Of the current blob. Blobs are told apart by the first letters of their names. */
WALKER_ROUTINE(hotspot_stub_kind, uint64_t unused)
{
    WALKER_ENTER(STUB_OTHER);

    uint8_t *text = walker_memory(home)->buffer;

    walker_opaque(unused);
    if (!walker_read(home, hotspot_blob(home)->name, text, 4))
        return STUB_OTHER;
#define LETTERS(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)
    switch (hotspot_u32(text, 0)) {
    case LETTERS('I', '2', 'C', '/'):
        return STUB_ADAPTER;
    case LETTERS('M', 'e', 't', 'h'):
        return STUB_METHOD_HANDLES;
    case LETTERS('v', 't', 'a', 'b'): /* vtable chunks, which hold the itable stubs too */
    case LETTERS('I', 'n', 'l', 'i'): /* InlineCacheBuffer */
    case LETTERS('f', 'l', 'u', 's'): /* flush_icache_stub */
    case LETTERS('n', 'a', 't', 'i'): /* native signature handlers */
    case LETTERS('j', 'n', 'i', '_'): /* jni_fast_GetIntField and the like */
        return STUB_FRAMELESS;
    default:
        return STUB_OTHER;
    }
#undef LETTERS
}
