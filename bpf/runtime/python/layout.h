/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Where one CPython keeps what a stack is made of. */
#pragma once

#include "abi/runtime.h"

/* Each is a member's offset in its struct, and 0 in a version that lacks the member. */
#define PYTHON_OFFSETS(X)                                                                          \
    X(runtime_interpreters)                                                                        \
    X(interpreter_next)                                                                            \
    X(interpreter_threads)                                                                         \
    X(thread_next)                                                                                 \
    X(thread_interpreter)                                                                          \
    X(thread_id)                                                                                   \
    X(thread_frame)                                                                                \
    X(cframe_previous)                                                                             \
    X(cframe_frame)                                                                                \
    X(frame_previous)                                                                              \
    X(frame_code)                                                                                  \
    X(frame_globals)                                                                               \
    X(frame_instruction)                                                                           \
    X(frame_entry_mark)                                                                            \
    X(code_first_line)                                                                             \
    X(code_version)                                                                                \
    X(code_file)                                                                                   \
    X(code_name)                                                                                   \
    X(code_lines)                                                                                  \
    X(code_instructions)                                                                           \
    X(code_copies)                                                                                 \
    X(object_local_count)                                                                          \
    X(object_shared_count)                                                                         \
    X(object_type)                                                                                 \
    X(type_name)                                                                                   \
    X(type_bytes)                                                                                  \
    X(type_members)                                                                                \
    X(bytes_len)                                                                                   \
    X(bytes_data)                                                                                  \
    X(string_len)                                                                                  \
    X(string_hash)                                                                                 \
    X(string_state)                                                                                \
    X(string_ascii_data)                                                                           \
    X(string_wide_data)

struct python_offsets {
#define X(name) uint16_t name;
    PYTHON_OFFSETS(X)
#undef X
};

/* One read takes in a thread, a frame, a code object from its first line on, or a string's head. */
#define PYTHON_THREAD_MAX_BYTES 256
#define PYTHON_FRAME_MAX_BYTES 128
#define PYTHON_CODE_BYTES 96
#define PYTHON_CODE_MAX_END 256
#define PYTHON_STRING_MAX_BYTES 64

enum python_frames {
    PYTHON_FRAMES_OBJECTS, /* to 3.10: each is an object, and has its own call of the loop */
    PYTHON_FRAMES_FLAGGED, /* 3.11: the first of each call of the loop has a flag */
    PYTHON_FRAMES_FENCED,  /* from 3.12: each call of the loop adds one that runs no code */
};

enum python_kind {
    PYTHON_KIND_CODE,

    /* Follows the frames of one call of the loop, where it has none or where the process has
     * several interpreters. In that case `object` is the call's anchor: the address of a variable
     * in its native frame. Before 3.11 there are no anchors, and it follows all frames of a thread
     * state. */
    PYTHON_KIND_CALL,

    /* These two mark native frames, and follow all the others. */
    PYTHON_KIND_TRAMPOLINE,

    /* The caller of the frame that holds the innermost anchor. Where `object` is 1 it may be a
     * later frame, and the walk was by frame pointers, which may skip a call of the loop. */
    PYTHON_KIND_PAST_ANCHOR,
};

struct python_statics {
    uint64_t start;
    uint64_t bytes;
};

INLINE bool python_is_static(const struct python_statics *statics, uint64_t address)
{
    return address - statics->start < statics->bytes;
}

/* 3.11 and 3.12 show a new call in the thread state a few instructions before they have filled in
 * its links, which hold what an earlier call left there. All that is this near the loop's start. */
#define PYTHON_LINKING_BYTES 256

struct python_layout {
    uint64_t loop_start;
    uint64_t interpreters; /* the address of the list's head, which is the newest */
    uint64_t main_interpreter;

    /* From the thread pointer to a word that likely points to its state, or 0. */
    int64_t state_slot;

    /* From 3.11 some strings and the first thread's state are in _PyRuntime, and never freed. */
    struct python_statics statics;
    uint64_t first_state; /* or 0 */
    uint64_t first_pthread;

    struct python_offsets offsets;
    uint16_t thread_bytes;
    uint16_t frame_bytes;
    uint8_t frames;      /* enum python_frames */
    uint8_t fence_owner; /* the lowest `owner` of a frame that runs no code */
    uint8_t entry_mask;  /* 1 where `frame_entry_mark` is a flag, and otherwise 0 */
    uint8_t string_kind_bit;
    uint8_t string_ascii_bit;
    bool has_cframe; /* `thread_frame` leads to a struct that has the frame */
};
_Static_assert(sizeof(struct python_layout) <= 8 * RUNTIME_LAYOUT_WORDS, "the layout fits");

/* Before 3.11 a frame's `detail` has the address of its globals, from which its qualified name is
 * found, above its instruction. An instruction that does not fit has no line. */
#define PYTHON_INSTRUCTION_BITS 20
#define PYTHON_NO_INSTRUCTION ((1U << PYTHON_INSTRUCTION_BITS) - 1)
#define PYTHON_OBJECT_ALIGNMENT 16

/* `last` is -1 before the first instruction. */
INLINE uint64_t python_detail(uint64_t globals, uint32_t last)
{
    return globals / PYTHON_OBJECT_ALIGNMENT << PYTHON_INSTRUCTION_BITS |
           (last + 1 < PYTHON_NO_INSTRUCTION ? last + 1 : PYTHON_NO_INSTRUCTION);
}

INLINE uint64_t python_detail_globals(uint64_t detail)
{
    return (detail >> PYTHON_INSTRUCTION_BITS) * PYTHON_OBJECT_ALIGNMENT;
}

INLINE bool python_detail_instruction(uint64_t detail, uint64_t *out)
{
    *out = (detail & PYTHON_NO_INSTRUCTION) - 1;
    return (detail & PYTHON_NO_INSTRUCTION) != PYTHON_NO_INSTRUCTION;
}

/* What tells a code object from the next one at its address. The allocator tends to give that one's
 * members the same addresses too. */
struct python_code_identity {
    uint64_t file;
    uint64_t name;
    uint64_t lines;
    uint32_t first_line;

    /* From 3.12 each code object has a number of its own. Before, this is python_code_texts. */
    uint64_t version;
};

#define PYTHON_ODD 0x9e3779b97f4a7c15ULL

/* All but the version, which the walker may learn later. */
INLINE uint64_t python_code_mix(const struct python_code_identity *code)
{
    return ((code->file * PYTHON_ODD + code->name) * PYTHON_ODD + code->lines) * PYTHON_ODD +
           code->first_line;
}

INLINE uint32_t python_mix_check(uint64_t mix)
{
    return (uint32_t)(mix * PYTHON_ODD >> 32);
}

INLINE uint32_t python_code_check(const struct python_code_identity *code)
{
    return python_mix_check(python_code_mix(code) ^ code->version);
}

/* A string's print is its hash, or where it has none yet, a mix of its length and of as much of
 * its text as a profile can show. That of a static string is 0: its address says it all. */
#define PYTHON_NO_HASH (~0ULL)
#define PYTHON_PRINT_CHARACTERS 512
#define PYTHON_PRINT_MAX_BYTES (4 * PYTHON_PRINT_CHARACTERS)

INLINE uint64_t python_print_bytes(uint64_t len, uint64_t width)
{
    return (len < PYTHON_PRINT_CHARACTERS ? len : PYTHON_PRINT_CHARACTERS) * width;
}

/* The text's last word is filled up with zeros. */
INLINE uint64_t python_print_word(uint64_t print, uint64_t word)
{
    return (print ^ print >> 32) * PYTHON_ODD + word;
}

INLINE uint64_t python_code_texts(uint64_t name_print, uint64_t file_print)
{
    return name_print * PYTHON_ODD ^ file_print;
}
