/* A profile's stacks, merged by the names of their frames, with the process's name as the root.
 *
 * A stack is held as the numbers of its words, since the text of all stacks is many times larger.
 */
#pragma once

#include "profile/profile.h"

/* Kinds of frames that only a flame graph has, after those of enum frame_kind. */
enum {
    FLAME_KIND_PROCESS = FRAME_MARKER + 1,
    FLAME_KIND_COUNT
};

#define FLAME_NO_STACK UINT32_MAX

struct flame_input {
    const struct profile *profile;
    const struct profile *base; /* what it is compared with, or NULL */
    const char *sample_type;    /* see profile_value_index */
    bool compares_raw;
    bool is_reversed;

    /* Optional: edits a name in place before it is merged. `is_last`: it ends its stack. */
    void (*respell)(char *name, bool is_last);
};

struct flame_stack {
    const uint32_t *words; /* root first; never empty */
    uint32_t len;
    uint32_t first_stack; /* of the profile's first sample with these words, or FLAME_NO_STACK */
    int64_t value;
    int64_t base_value; /* not scaled */
};

struct flame_stacks {
    VEC(struct flame_stack) list;
    const struct profile *profile;
    bool is_reversed;
    size_t value_index; /* in the profile's sample types */
    double base_scale;
    struct intern words; /* valid UTF-8, without control characters */
    struct intern keys;
};

#define AUTO_FLAME_STACKS AUTO(flame_stacks_free)

/* `out` starts zeroed, and is to be freed whatever the result. */
MUST_USE struct error *flame_stacks_merge(const struct flame_input *input,
                                          struct flame_stacks *out);

static inline const char *flame_word(const struct flame_stacks *stacks, uint32_t word)
{
    return (const char *)intern_get(&stacks->words, word).data;
}

/* The kind of the frame behind the word `at`. Takes time in the stack's length. */
uint8_t flame_kind(const struct flame_stacks *stacks, const struct flame_stack *stack, size_t at);

/* `compare` gets two stacks, and `stacks`. */
void flame_stacks_sort(struct flame_stacks *stacks,
                       int (*compare)(const void *, const void *, void *));

void flame_stacks_free(struct flame_stacks *stacks);
