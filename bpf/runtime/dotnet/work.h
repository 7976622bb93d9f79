/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The walker's working memory. Its routines pass their results here, which also keeps the state of
 * their loops from the verifier. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/walker.h"

#define DOTNET_MAP_WINDOW_WORDS 64
#define DOTNET_MAX_UNWIND_CODES 32
#define DOTNET_CODE_BYTES 32
#define DOTNET_TEXT_BYTES 128
#define DOTNET_UNWIND_BYTES 256
#define DOTNET_NOT_SAVED (1LL << 40)

enum dotnet_outcome {
    DOTNET_FOUND,
    DOTNET_MISSING,
    DOTNET_UNREAD, /* in BPF, most likely a page that the process has never touched */
    DOTNET_GO_ON,  /* from one round of a loop */
};

/* Where a frame's caller is. The CFA is the caller's stack pointer. */
enum dotnet_exit {
    DOTNET_EXIT_UNKNOWN,
    DOTNET_EXIT_BY_SP, /* CFA = sp + cfa_offset */
    DOTNET_EXIT_BY_FP, /* CFA = fp + cfa_offset */
};

/* All that a step needs to know of one address. */
struct __attribute__((may_alias)) dotnet_site {
    uint64_t object;
    uint32_t detail;
    uint32_t check;
    int32_t cfa_offset;

    /* Each is saved so many words below the CFA, or is unchanged where this is 0. On arm64,
     * `fp_slot` is 1 + the words from the CFA's base register up to the frame record. */
    uint8_t fp_slot;
    uint8_t extra_slot;

    uint8_t kind;
    uint8_t exit : 2;
    uint8_t follows_call : 1; /* of a return address */
};
ASSERT_SIZE(struct dotnet_site, 24);

struct __attribute__((may_alias)) dotnet_work {
    uint64_t key; /* of `site`, or 0 */
    struct dotnet_site site;

    uint64_t section_address; /* of `section`, or 0 */
    struct dotnet_section section;
    struct dotnet_function function;
    uint64_t function_bytes;

    /* A search or a loop. */
    uint64_t index;
    uint64_t count;
    uint64_t result;

    /* From the frame's base register. The last three are DOTNET_NOT_SAVED at first. */
    int64_t top;
    int64_t bottom;
    int64_t saved_fp;
    int64_t saved_link;
    int64_t saved_extra;

    struct dotnet_fragment fragment;
    struct dotnet_heap heap;
    struct dotnet_code_header header;
    struct dotnet_image_info info;
    struct dotnet_method method;
    struct dotnet_chunk chunk;
    uint64_t word;
#if ARCH_HAS_LINK_REGISTER
    uint64_t next_pairs; /* of registers, which lie behind the pair that the next code saves */
    uint32_t unwind_words[2];
    uint8_t unwind_bytes[DOTNET_UNWIND_BYTES + 4];
#else
    uint8_t unwind_header[4];
    uint16_t unwind_codes[DOTNET_MAX_UNWIND_CODES + 2];
    uint8_t code[DOTNET_CODE_BYTES + 8];
#endif
    uint32_t map_window[DOTNET_MAP_WINDOW_WORDS];
    uint8_t text[DOTNET_TEXT_BYTES];
};
_Static_assert(sizeof(struct dotnet_work) <= WALKER_BUFFER_BYTES, "it fits");

INLINE struct dotnet_work *dotnet_work(struct walk_home *home)
{
    return (struct dotnet_work *)walker_memory(home)->buffer;
}

INLINE const struct dotnet_layout *dotnet_layout(struct walk_home *home)
{
    return walker_layout(home);
}

#define DOTNET_READ(home, address, member)                                                         \
    walker_read(home, address, &dotnet_work(home)->member, sizeof(dotnet_work(home)->member))

/* Or 0. */
INLINE uint64_t dotnet_word(struct walk_home *home, uint64_t address)
{
    DOTNET_READ(home, address, word);
    return dotnet_work(home)->word;
}

INLINE uint64_t dotnet_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}
