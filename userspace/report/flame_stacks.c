#include "report/flame_stacks.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/values.h"

struct merger {
    const struct flame_source *source;
    const struct profile *profile;
    struct flame_stacks *out;
    uint32_t (*known_words)[2]; /* by string and `is_last`: the word plus one, or 0 */
};

static uint32_t word_of(struct merger *merger, uint32_t string, bool is_last)
{
    uint32_t *known = &merger->known_words[string][is_last && merger->source->respell];

    if (!*known) {
        AUTO_FREE char *name = text_for_terminal(frames_text(merger->profile, string));

        if (merger->source->respell)
            merger->source->respell(name, is_last);
        *known = intern_add(&merger->out->words, name, strlen(name) + 1) + 1;
    }
    return *known - 1;
}

/* Appends a kind for each of the `len` names of a sample, in the order of its words. */
static void add_kinds(struct merger *merger, struct profile_sample sample, bool has_process,
                      size_t len)
{
    struct profile_stack stack = profile_stack(merger->profile, sample.stack);
    bool is_reversed = merger->source->is_reversed;
    size_t from_leaf = 0;

    VEC_RESERVE(&merger->out->kinds, len);

    uint8_t *kinds = merger->out->kinds.items + merger->out->kinds.len;

    merger->out->kinds.len += len;
    memset(kinds, FRAME_MARKER, len);
    for (size_t i = 0; i < stack.len; i++) {
        const struct profile_location *place =
            &merger->profile->locations.items[stack.locations[i]];

        for (size_t left = place->line_count ? place->line_count : 1; left; left--, from_leaf++)
            kinds[is_reversed ? from_leaf : len - 1 - from_leaf] =
                left > 1 ? FRAME_INLINED : (uint8_t)place->kind;
    }
    if (has_process)
        kinds[is_reversed ? len - 1 : 0] = FLAME_KIND_PROCESS;
}

static void merge_samples(const struct flame_source *source, const struct profile *profile,
                          size_t value_index, bool is_base, struct flame_stacks *out)
{
    AUTO_FREE void *known_words = xcalloc(profile_string_count(profile), sizeof(uint32_t[2]));
    struct merger merger = {source, profile, out, known_words};
    AUTO_VEC struct frame_names names = {0};
    AUTO_VEC VEC(uint32_t) words = {0};

    for (uint32_t index = 0; index < profile_sample_count(profile); index++) {
        struct profile_sample sample = profile_sample(profile, index);
        const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");

        frames_of_stack(profile, sample.stack, &names);
        if (comm)
            VEC_PUSH(&names, comm->text);
        words.len = 0;
        for (size_t i = 0; i < names.len; i++) {
            uint32_t name = names.items[source->is_reversed ? i : names.len - 1 - i];

            VEC_PUSH(&words, word_of(&merger, name, i + 1 == names.len));
        }

        uint32_t key = intern_add(&out->keys, words.items, words.len * sizeof(uint32_t));

        if (key >= out->list.len) {
            VEC_PUSH(&out->list, {.words = (const void *)intern_get(&out->keys, key).data,
                                  .len = words.len,
                                  .first_kind = out->kinds.len});
            add_kinds(&merger, sample, comm != NULL, words.len);
        }

        int64_t *sum = is_base ? &out->list.items[key].base_value : &out->list.items[key].value;

        *sum = profile_value_add(*sum, profile_values(profile, index)[value_index]);
    }
}

static struct error *merge_base(const struct flame_source *source, struct flame_stacks *out)
{
    const struct profile *profile = source->profile;
    const char *type = profile_string(profile, profile->sample_types.items[out->value_index].type);
    size_t index;

    TRY_CONTEXT(profile_value_index(source->base, type, &index), "the base profile");
    merge_samples(source, source->base, index, true, out);

    int64_t total = profile_value_total(profile, out->value_index);
    int64_t base_total = profile_value_total(source->base, index);

    if (!source->compares_raw && total > 0 && base_total > 0)
        out->base_scale = (double)total / (double)base_total;
    return NULL;
}

struct error *flame_stacks_merge(const struct flame_source *source, struct flame_stacks *out)
{
    TRY(profile_value_index(source->profile, source->sample_type, &out->value_index));
    out->base_scale = 1;
    merge_samples(source, source->profile, out->value_index, false, out);
    return source->base ? merge_base(source, out) : NULL;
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
    VEC_FREE(&stacks->kinds);
    intern_free(&stacks->words);
    intern_free(&stacks->keys);
}
