#include "report/hottest.h"

#include <string.h>

#include "profile/frames.h"

struct tally {
    struct hot_function function;
    uint32_t last_sample; /* plus one; so that recursion counts once */
};

static int compare_hottest_first(const void *left, const void *right)
{
    const struct hot_function *a = left, *b = right;

    if (a->self != b->self)
        return COMPARE(b->self, a->self);
    return a->total != b->total ? COMPARE(b->total, a->total) : strcmp(a->name, b->name);
}

static void count_sample(struct tally *tallies, const struct frame_names *names, uint32_t sample,
                         int64_t value)
{
    for (size_t i = 0; i < names->len; i++) {
        struct tally *tally = &tallies[names->items[i]];

        if (!i)
            tally->function.self = profile_value_add(tally->function.self, value);
        if (tally->last_sample != sample + 1)
            tally->function.total = profile_value_add(tally->function.total, value);
        tally->last_sample = sample + 1;
    }
}

size_t hottest_functions(const struct profile *profile, struct hot_function *out, size_t max,
                         int64_t *sum)
{
    AUTO_FREE struct tally *tallies = xcalloc(profile_string_count(profile), sizeof(*tallies));
    AUTO_VEC struct frame_names names = {0};
    AUTO_VEC VEC(struct hot_function) leaves = {0};
    size_t count_index = profile_count_index(profile);
    size_t count = 0;

    *sum = 0;
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t value = profile_values(profile, sample)[count_index];

        frames_of_stack(profile, profile_sample(profile, sample).stack, &names);
        count_sample(tallies, &names, sample, value);
        *sum = profile_value_add(*sum, value);
    }
    for (uint32_t name = 0; name < profile_string_count(profile); name++) {
        if (!tallies[name].function.self)
            continue;
        tallies[name].function.name = frames_text(profile, name);
        VEC_PUSH(&leaves, tallies[name].function);
    }
    VEC_SORT(&leaves, compare_hottest_first);
    for (; count < max && count < leaves.len; count++)
        out[count] = leaves.items[count];
    return count;
}
