#include "report/flame_stacks.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/values.h"

struct merger {
    const struct flame_input *input;
    const struct profile *profile;
    struct flame_stacks *out;
    uint32_t (*known_words)[2]; /* by string and `is_last`: the word plus one, or 0 */
};

static uint32_t word_of(struct merger *merger, uint32_t string, bool is_last)
{
    uint32_t *known = &merger->known_words[string][is_last && merger->input->respell];

    if (!*known) {
        AUTO_FREE char *name = text_for_terminal(frames_text(merger->profile, string));

        if (merger->input->respell)
            merger->input->respell(name, is_last);
        *known = intern_add(&merger->out->words, name, strlen(name) + 1) + 1;
    }
    return *known - 1;
}

static void merge_samples(const struct flame_input *input, const struct profile *profile,
                          size_t value_index, bool is_base, struct flame_stacks *out)
{
    AUTO_FREE void *known_words = xcalloc(profile_string_count(profile), sizeof(uint32_t[2]));
    struct merger merger = {input, profile, out, known_words};
    AUTO_VEC struct frame_names names = {0};
    AUTO_VEC VEC(uint32_t) words = {0};

    for (uint32_t index = 0; index < profile_sample_count(profile); index++) {
        struct profile_sample sample = profile_sample(profile, index);
        const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");

        frames_of_stack(profile, sample.stack, &names);
        if (comm)
            VEC_PUSH(&names, comm->text);
        VEC_RESERVE(&words, names.len);
        for (size_t i = 0, len = names.len; i < len; i++) {
            uint32_t name = names.items[input->is_reversed ? i : len - 1 - i];

            words.items[i] = word_of(&merger, name, i + 1 == len);
        }

        uint32_t key = intern_add(&out->keys, words.items, names.len * sizeof(uint32_t));

        if (key >= out->list.len)
            VEC_PUSH(&out->list, {.words = (const void *)intern_get(&out->keys, key).data,
                                  .len = (uint32_t)names.len,
                                  .first_stack = is_base ? FLAME_NO_STACK : sample.stack});

        int64_t *sum = is_base ? &out->list.items[key].base_value : &out->list.items[key].value;

        *sum = profile_value_add(*sum, profile_values(profile, index)[value_index]);
    }
}

static struct error *merge_base(const struct flame_input *input, struct flame_stacks *out)
{
    const struct profile *profile = input->profile;
    const char *type = profile_string(profile, profile->sample_types.items[out->value_index].type);
    size_t index;

    TRY_CONTEXT(profile_value_index(input->base, type, &index), "the base profile");
    merge_samples(input, input->base, index, true, out);

    int64_t total = profile_value_total(profile, out->value_index);
    int64_t base_total = profile_value_total(input->base, index);

    if (!input->compares_raw && total > 0 && base_total > 0)
        out->base_scale = (double)total / (double)base_total;
    return NULL;
}

struct error *flame_stacks_merge(const struct flame_input *input, struct flame_stacks *out)
{
    TRY(profile_value_index(input->profile, input->sample_type, &out->value_index));
    out->base_scale = 1;
    out->profile = input->profile;
    out->is_reversed = input->is_reversed;
    merge_samples(input, input->profile, out->value_index, false, out);
    return input->base ? merge_base(input, out) : NULL;
}

uint8_t flame_kind(const struct flame_stacks *stacks, const struct flame_stack *stack, size_t at)
{
    if (stack->first_stack == FLAME_NO_STACK)
        return FRAME_MARKER;

    struct profile_stack frames = profile_stack(stacks->profile, stack->first_stack);
    size_t from_leaf = stacks->is_reversed ? at : stack->len - 1 - at;

    if (!frames.len && !from_leaf)
        return FRAME_MARKER;
    for (size_t i = 0; i < frames.len; i++) {
        const struct profile_location *place =
            &stacks->profile->locations.items[frames.locations[i]];
        size_t name_count = place->line_count ? place->line_count : 1;

        if (from_leaf < name_count)
            return from_leaf + 1 < name_count ? FRAME_INLINED : (uint8_t)place->kind;
        from_leaf -= name_count;
    }
    return FLAME_KIND_PROCESS;
}

void flame_stacks_sort(struct flame_stacks *stacks,
                       int (*compare)(const void *, const void *, void *))
{
    if (stacks->list.len)
        qsort_r(stacks->list.items, stacks->list.len, sizeof(struct flame_stack), compare, stacks);
}

void flame_stacks_free(struct flame_stacks *stacks)
{
    VEC_FREE(&stacks->list);
    intern_free(&stacks->words);
    intern_free(&stacks->keys);
}
