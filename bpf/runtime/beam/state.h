/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The walker's working memory. */
#pragma once

#include "runtime/beam/layout.h"
#include "runtime/walker.h"

#define BEAM_CHUNK_WORDS 256
#define BEAM_CODE_BYTES 512

/* It travels with a stack copy. */
struct __attribute__((may_alias)) beam_state {
    uint64_t registers;
    uint64_t process; /* 0 once its stack has been read, or may have changed */

    /* A process's heap and stack share one block, and grow towards each other. */
    struct beam_range heap;
    uint64_t saved_sp; /* current only in C code that may collect garbage */

    /* On arm64: what may be the Erlang stack pointer, as the native frames so far have kept it. */
    uint64_t kept_sp;
    uint8_t has_rivals;

    uint8_t has_frames;
    uint8_t is_in_jit; /* known to be, whatever the rule says */
};
_Static_assert(sizeof(struct beam_state) <= sizeof(uint64_t[WALKER_STATE_WORDS]), "it fits");

/* Where a process stands. */
struct beam_top {
    uint64_t ip; /* in generated code */
    uint64_t sp;
    uint64_t link;           /* the return address that is not on its stack, or 0 */
    uint8_t was_interrupted; /* or else `ip` follows a call */
    uint8_t is_shared;       /* `ip` is in no function, so the innermost one is the first caller */
    uint8_t is_clean;        /* all slots have been written */
};

struct __attribute__((may_alias)) beam_work {
    struct walk_state frame; /* the native one from which the top is found */
    struct beam_top top;
    struct beam_scheduler scheduler;
    struct beam_mfa functions[2];
    uint64_t generation;

    /* The scan of the stack. */
    uint64_t next;
    uint64_t end;  /* 0 where it is not known */
    uint64_t slot; /* of the chunk's first word */
    uint64_t slot_bits;
    uint64_t last_word;
    uint64_t follows_stub;
    uint64_t frame_count;
    uint64_t chunk_count;
    uint64_t chunk_words;
    uint64_t scanned_words; /* of those */

    uint64_t process[BEAM_PROCESS_MAX_BYTES / sizeof(uint64_t)];
    uint64_t words[BEAM_CHUNK_WORDS];
    uint64_t code_bytes;
    union {
        uint8_t bytes[BEAM_CODE_BYTES];
        uint32_t instructions[BEAM_CODE_BYTES / sizeof(uint32_t)];
    } code;
};
_Static_assert(sizeof(struct beam_work) <= WALKER_BUFFER_BYTES, "it fits");

INLINE const struct beam_layout *beam_layout(struct walk_home *home)
{
    return walker_layout(home);
}

INLINE struct beam_state *beam_state(struct walk_home *home)
{
    return (struct beam_state *)walker_memory(home)->state;
}

INLINE struct beam_work *beam_work(struct walk_home *home)
{
    return (struct beam_work *)walker_memory(home)->buffer;
}

INLINE uint64_t beam_process_word(struct walk_home *home, uint64_t offset)
{
    return beam_work(home)->process[walker_opaque(offset) % BEAM_PROCESS_MAX_BYTES / 8];
}

/* Or 0. */
INLINE uint64_t beam_read_word(struct walk_home *home, uint64_t address)
{
    uint64_t word;

    return walker_read(home, address, &word, sizeof(word)) ? word : 0;
}

/* The next page may never have been touched, and then the bytes end with this one. */
INLINE void beam_read_code(struct walk_home *home, uint64_t address, uint64_t bytes)
{
    struct beam_work *work = beam_work(home);
    uint64_t in_page = walker_opaque(ARCH_PAGE_BYTES - address % ARCH_PAGE_BYTES);

    work->code_bytes = bytes;
    if (!walker_read(home, address, work->code.bytes, bytes))
        work->code_bytes =
            in_page < bytes && walker_read(home, address, work->code.bytes, in_page) ? in_page : 0;
}

enum beam_outcome {
    BEAM_FOUND,
    BEAM_NOT_FOUND,
    BEAM_NEEDS_WALK, /* it takes the registers that C code has saved */
};
