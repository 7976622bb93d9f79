/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the walker knows of one HotSpot process, and the frames that it makes. */
#pragma once

#include "abi/runtime.h"

#define HOTSPOT_MAX_HEAPS 3
#define HOTSPOT_ALLOCATOR_WORDS 6

/* For a heap block's header together with the nmethod's that follows it. */
#define HOTSPOT_MAX_HEADER_BYTES 512

/* Below the frame pointer. Attaching checks them against the generated code. */
#define INTERPRETER_CALLER_SP 8
#define INTERPRETER_METHOD 24
#define X86_INTERPRETER_BCP 64
#define X86_INTERPRETER_BCP_IN_8 56
#define X86_CALL_STUB_SAVED_RBX 56
#define ARM64_INTERPRETER_BCP 72
#define ARM64_CALL_STUB_SAVED_X19 72

/* For methods in bytecode and native ones, each with and without a lock. */
#define HOTSPOT_FRAMED_ENTRIES 4

/* The `detail` of a HOTSPOT_STUB with no `object`: a jump that follows an nmethod's code. */
#define HOTSPOT_JUMP_TO_INTERPRETER 1
#define HOTSPOT_JUMP_FAR 2

enum hotspot_frame_kind {
    /* `object` is a Method and `detail` the address of a bytecode. A later class may get the same
     * addresses, so `check` is hotspot_unload_check(), or 0 where that is not known. */
    HOTSPOT_INTERPRETED,
    HOTSPOT_INTERPRETED_LEAF, /* its `detail` came from a register, and may be anything */

    /* `object` is an nmethod and `check` its compile id. `detail` is the offset from the nmethod
     * of a byte of the instruction, or 0 where the frame is half made. */
    HOTSPOT_COMPILED,
    HOTSPOT_COMPILED_LEAF, /* not at a call */

    /* `object` is a code blob and `check` its size. `detail` is where it was entered, else an
     * address in it, or 0 where the blob's name says all. */
    HOTSPOT_STUB,

    HOTSPOT_INTERPRETER, /* between two methods */

    HOTSPOT_CONTINUATION_ENTRY, /* the frame on a carrier from which a virtual thread runs */
};

/* Added to the kind of a frame whose code was looked up after the sample, and may have replaced the
 * code that ran. */
#define HOTSPOT_LOOKED_UP_LATE 0x80

struct hotspot_range {
    uint64_t start;
    uint64_t bytes;
};

struct hotspot_heap {
    struct hotspot_range code;
    uint64_t segment_map;
    uint64_t allocator; /* the address of the fields that change with each block, or 0 */
};

/* A JavaFrameAnchor. Its `sp` is 0 while the thread runs Java code. */
struct hotspot_anchor {
    uint64_t sp;
    uint64_t ip; /* 0 where it is the word below `sp` */
    uint64_t fp;
};

/* The part of an entry of the interpreter that has a frame, in bytes from `method_entries`. */
struct hotspot_framed_entry {
    uint16_t start;    /* the frame pointer is set */
    uint16_t complete; /* the caller's stack pointer is in its slot */
    uint16_t end;
};

/* What attaching has found in the interpreter's code. */
struct hotspot_arm64 {
    struct hotspot_framed_entry entries[HOTSPOT_FRAMED_ENTRIES];
    struct hotspot_range unwinding; /* it passes an exception on, with its frame gone */
    uint64_t caller_sp_register;
};

/* How to read the stack chunks of virtual threads. All zeros where that is not known. */
struct hotspot_chunks {
    uint64_t collector; /* the address of its flag that it has stopped the world */

    /* A reference of `reference_bytes` stands for base + (reference << shift). */
    uint64_t reference_base;

    /* For ZGC, the addresses of two words: the bits that a reference has only if its object may
     * have moved; and, or 0, how far a reference is to be shifted right. */
    uint64_t stale_bits;
    uint64_t colour_shift;

    /* The bits under `class_mask` of a chunk's word at `class_at`. */
    uint64_t class_bits;
    uint64_t class_mask;

    uint8_t reference_shift;
    uint8_t reference_bytes;
    uint8_t collections_at; /* their count, from `collector` */
    uint8_t class_at;

    /* Of a Continuation, and then of a StackChunk. */
    uint8_t tail_at;
    uint8_t parent_at;
    uint8_t sp_at;
    uint8_t bottom_at;
    uint8_t unused_at; /* or 0; the bottom is less by this field */
    uint8_t frames_at;

    /* Of a JavaThread; 0 unless the collector moves objects while the program runs. */
    uint16_t thread_state_at;
    uint16_t thread_stack_at;
};

struct hotspot_layout {
    struct hotspot_range code_cache;
    struct hotspot_range interpreter;
    struct hotspot_range method_entries; /* within the interpreter, before the bytecodes */
    struct hotspot_heap heaps[HOTSPOT_MAX_HEAPS];
    uint64_t call_stub_return;

    /* The addresses of three counts; 0 for one that the JVM does not keep. */
    uint64_t unloadings; /* it changes before the memory of a class is used again */
    uint64_t compilations;
    uint64_t collections; /* only where no code is freed without one */

    uint64_t identity; /* no other process has the same */
    uint32_t segment_shift;
    uint32_t block_bytes;
    uint32_t nmethod_bytes;
    uint32_t interpreter_bcp; /* how far below the frame pointer */
    uint16_t code_is_offset;  /* from the nmethod, and not an address */
    uint16_t entry_is_offset; /* from the code */
    uint32_t is_untried;      /* a later release, whose epilogues may be new */
    uint32_t anchor;          /* of a JavaThread's struct hotspot_anchor; 0 if that is not known */
    struct hotspot_arm64 arm64;
    struct hotspot_chunks chunks;

    /* These count from the start of the heap block. */
    struct {
        uint32_t is_used;
        uint32_t name;
        uint32_t size;
        uint32_t header_size;
        uint32_t frame_complete;
        uint32_t frame_words;
        uint32_t code;
        uint32_t verified_entry;
        uint32_t osr_entry;
        uint32_t entry_bci;
        uint32_t stubs;
        uint32_t original_pc;
        uint32_t compile_id;
        uint32_t level;
    } at;
};
_Static_assert(sizeof(struct hotspot_layout) <= sizeof(uint64_t) * RUNTIME_LAYOUT_WORDS,
               "the layout fits");

INLINE uint32_t hotspot_unload_check(uint32_t unloadings)
{
    return unloadings << 1 | 1;
}

INLINE bool hotspot_holds(const struct hotspot_range *range, uint64_t address)
{
    return address - range->start < range->bytes;
}
