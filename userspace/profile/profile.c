#include "profile/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define VEC_BYTES(vec) ((vec)->capacity * VEC_ITEM_SIZE(vec))

_Static_assert(sizeof(struct profile_function) == 16, "a key has no implicit padding");
_Static_assert(sizeof(struct profile_label) == 24, "a key has no implicit padding");
_Static_assert(sizeof(struct profile_sample) == 8, "a key has no implicit padding");

struct profile *profile_new(void)
{
    struct profile *profile = xcalloc(1, sizeof(*profile));

    profile_add_string(profile, "");
    profile_add_mapping(profile, &(struct profile_mapping){0});
    profile_add_labels(profile, NULL, 0);
    return profile;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    VEC_FREE(&profile->sample_types);
    VEC_FREE(&profile->comments);
    VEC_FREE(&profile->mappings);
    VEC_FREE(&profile->locations);
    VEC_FREE(&profile->lines);
    VEC_FREE(&profile->moments);
    VEC_FREE(&profile->values);
    VEC_FREE(&profile->taken);
    intern_free(&profile->strings);
    intern_free(&profile->functions);
    intern_free(&profile->stacks);
    intern_free(&profile->label_sets);
    intern_free(&profile->samples);
    free(profile);
}

void profile_release(struct profile **profile)
{
    profile_free(TAKE(*profile));
}

uint32_t profile_add_string(struct profile *profile, const char *text)
{
    size_t len = strlen(text);

    if (text_is_utf8(text, len))
        return intern_add(&profile->strings, text, len + 1);

    AUTO_FREE char *repaired = text_to_utf8(text, len);

    return intern_add(&profile->strings, repaired, strlen(repaired) + 1);
}

uint32_t profile_add_function(struct profile *profile, const struct profile_function *function)
{
    return intern_add(&profile->functions, function, sizeof(*function));
}

uint32_t profile_add_mapping(struct profile *profile, const struct profile_mapping *mapping)
{
    VEC_PUSH(&profile->mappings, *mapping);
    return (uint32_t)profile->mappings.len - 1;
}

uint32_t profile_add_location(struct profile *profile, uint32_t mapping, uint64_t address,
                              enum frame_kind kind)
{
    VEC_PUSH(&profile->locations, {.address = address, .mapping = mapping, .kind = kind});
    return (uint32_t)profile->locations.len - 1;
}

void profile_set_lines(struct profile *profile, uint32_t location, const struct profile_line *lines,
                       size_t count)
{
    struct profile_location *named = &profile->locations.items[location];

    if (count > named->line_count) {
        named->first_line = (uint32_t)profile->lines.len;
        VEC_APPEND(&profile->lines, lines, count);
    } else if (count) {
        memmove(profile->lines.items + named->first_line, lines, count * sizeof(*lines));
    }
    named->line_count = (uint32_t)count;
}

void profile_set_name(struct profile *profile, uint32_t location, const char *name)
{
    struct profile_function function = {.name = profile_add_string(profile, name)};
    struct profile_line line = {.function = profile_add_function(profile, &function)};

    profile_set_lines(profile, location, &line, 1);
}

uint32_t profile_add_stack(struct profile *profile, const uint32_t *locations, size_t count)
{
    return intern_add(&profile->stacks, locations, count * sizeof(*locations));
}

static int compare_labels(const void *left, const void *right)
{
    const struct profile_label *a = left, *b = right;

    if (a->key != b->key)
        return COMPARE(a->key, b->key);
    if (a->text != b->text)
        return COMPARE(a->text, b->text);
    return a->number != b->number ? COMPARE(a->number, b->number) : COMPARE(a->unit, b->unit);
}

uint32_t profile_add_labels(struct profile *profile, const struct profile_label *labels,
                            size_t count)
{
    AUTO_FREE struct profile_label *sorted = xmemdup(labels, count * sizeof(*labels));

    for (size_t i = 0; i < count; i++)
        sorted[i].padding = 0;
    vec_sort(sorted, count, sizeof(*sorted), compare_labels);
    return intern_add(&profile->label_sets, sorted, count * sizeof(*sorted));
}

void profile_add_sample_type(struct profile *profile, const char *type, const char *unit)
{
    uint32_t name = profile_add_string(profile, type);

    VEC_PUSH(&profile->sample_types, {name, profile_add_string(profile, unit)});
}

uint32_t profile_add_sample(struct profile *profile, struct profile_sample sample,
                            const int64_t *values)
{
    size_t width = profile->sample_types.len;
    uint32_t count = profile_sample_count(profile);
    uint32_t index = intern_add(&profile->samples, &sample, sizeof(sample));

    if (index == count) {
        VEC_APPEND(&profile->values, values, width);
        return index;
    }
    for (size_t i = 0; i < width; i++) {
        int64_t *value = &profile->values.items[index * width + i];

        *value = profile_value_add(*value, values[i]);
    }
    return index;
}

void profile_add_taken(struct profile *profile, uint32_t sample, int64_t count)
{
    if (!count)
        return;
    while (profile->taken.len <= sample)
        VEC_PUSH(&profile->taken, 0);
    profile->taken.items[sample] = profile_value_add(profile->taken.items[sample], count);
}

int64_t profile_taken(const struct profile *profile, uint32_t sample)
{
    return sample < profile->taken.len ? profile->taken.items[sample] : 0;
}

const char *profile_string(const struct profile *profile, uint32_t string)
{
    return (const char *)intern_get(&profile->strings, string).data;
}

const struct profile_function *profile_function(const struct profile *profile, uint32_t function)
{
    return (const void *)intern_get(&profile->functions, function).data;
}

struct profile_stack profile_stack(const struct profile *profile, uint32_t stack)
{
    struct span key = intern_get(&profile->stacks, stack);

    return (struct profile_stack){(const void *)key.data, key.len / sizeof(uint32_t)};
}

struct profile_labels profile_labels(const struct profile *profile, uint32_t labels)
{
    struct span key = intern_get(&profile->label_sets, labels);

    return (struct profile_labels){(const void *)key.data, key.len / sizeof(struct profile_label)};
}

uint32_t profile_sample_count(const struct profile *profile)
{
    return intern_count(&profile->samples);
}

struct profile_sample profile_sample(const struct profile *profile, uint32_t sample)
{
    return *(const struct profile_sample *)(const void *)intern_get(&profile->samples, sample).data;
}

const int64_t *profile_values(const struct profile *profile, uint32_t sample)
{
    return profile->values.items + sample * profile->sample_types.len;
}

const struct profile_label *profile_find_label(const struct profile *profile, uint32_t labels,
                                               const char *key)
{
    struct profile_labels set = profile_labels(profile, labels);

    for (size_t i = 0; i < set.len; i++) {
        if (!strcmp(profile_string(profile, set.items[i].key), key))
            return &set.items[i];
    }
    return NULL;
}

uint32_t profile_string_count(const struct profile *profile)
{
    return intern_count(&profile->strings);
}

uint32_t profile_function_count(const struct profile *profile)
{
    return intern_count(&profile->functions);
}

size_t profile_memory_bytes(const struct profile *profile)
{
    return sizeof(*profile) + VEC_BYTES(&profile->sample_types) + VEC_BYTES(&profile->comments) +
           VEC_BYTES(&profile->mappings) + VEC_BYTES(&profile->locations) +
           VEC_BYTES(&profile->lines) + VEC_BYTES(&profile->moments) + VEC_BYTES(&profile->values) +
           VEC_BYTES(&profile->taken) + intern_memory_bytes(&profile->strings) +
           intern_memory_bytes(&profile->functions) + intern_memory_bytes(&profile->stacks) +
           intern_memory_bytes(&profile->label_sets) + intern_memory_bytes(&profile->samples);
}
