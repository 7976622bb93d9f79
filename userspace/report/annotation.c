#include "report/annotation.h"

#include <stdlib.h>
#include <string.h>

#include "profile/namesakes.h"
#include "profile/values.h"

static uint32_t number_function(const struct profile *profile, struct intern *keys,
                                const struct profile_location *location, uint32_t index)
{
    const struct profile_function *function = profile_function(profile, index);
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
    const char *symbol = profile_string(profile, function->system_name);
    bool is_script = location->kind != FRAME_NATIVE || !location->mapping;
    uint32_t path = frame_kind_is_tier(location->kind) ? 0 : mapping->path;
    AUTO_BYTES struct bytes key = {0};

    /* A native function's file is that of each line, so it can change within the function. */
    const uint32_t head[] = {function->name, function->start_line, path, mapping->build_id,
                             is_script ? function->filename : 0};

    VEC_APPEND(&key, head, sizeof(head));
    if (!function->start_line) /* then only the symbol tells overloads apart */
        VEC_APPEND(&key, symbol, strcspn(symbol, "."));
    return intern_add(keys, key.items, key.len) + 1;
}

static void add_to_share(struct annotation_share *share, bool is_self, uint32_t sample,
                         int64_t count)
{
    int64_t *sum = is_self ? &share->self : &share->calls;

    if (share->last_sample != sample + 1)
        *sum = profile_value_add(*sum, count);
    share->last_sample = sample + 1;
}

static void add_totals(const struct profile *profile, size_t value,
                       struct function_matches *matches)
{
    AUTO_FREE struct annotation_share *shares = xcalloc(matches->list.len + 1, sizeof(*shares));

    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);

        for (size_t i = 0; i < stack.len; i++) {
            const struct profile_location *location = &profile->locations.items[stack.locations[i]];

            for (size_t j = 0; j < location->line_count; j++)
                add_to_share(&shares[matches->owners[location->first_line + j]], true, sample,
                             profile_values(profile, sample)[value]);
        }
    }
    VEC_FOR_EACH(match, &matches->list)
        match->total = shares[match->number].self;
}

static int compare_totals(const void *left, const void *right)
{
    const struct annotated_function *a = left, *b = right;

    return COMPARE(b->total, a->total) ?: COMPARE(a->number, b->number);
}

void function_matches_find(const struct profile *profile, size_t value, const char *name,
                           struct function_matches *out)
{
    AUTO(intern_free) struct intern keys = {0};
    AUTO_FREE bool *is_named = xcalloc(profile_function_count(profile), sizeof(bool));
    AUTO_FREE bool *is_related = xcalloc(profile_string_count(profile), sizeof(bool));
    AUTO_VEC VEC(bool) is_match = {0};
    size_t kept = 0;

    for (uint32_t i = 0; i < profile_function_count(profile); i++) {
        const struct profile_function *function = profile_function(profile, i);

        is_named[i] = namesakes_match(profile_string(profile, function->name), name) ||
                      !strcmp(profile_string(profile, function->system_name), name);
        is_related[function->name] |= is_named[i];
    }
    out->owners = xcalloc(profile->lines.len, sizeof(*out->owners));
    VEC_FOR_EACH(location, &profile->locations) {
        for (size_t i = location->first_line; i < location->first_line + location->line_count;
             i++) {
            uint32_t function = profile->lines.items[i].function;

            if (!is_related[profile_function(profile, function)->name])
                continue;

            uint32_t number = out->owners[i] = number_function(profile, &keys, location, function);

            if (number - 1 >= is_match.len) {
                VEC_PUSH(&out->list, {function, location->mapping, location->kind, number, 0});
                VEC_PUSH(&is_match, false);
            }
            is_match.items[number - 1] |= is_named[function];
        }
    }
    add_totals(profile, value, out);
    for (size_t i = 0; i < is_match.len; i++) {
        if (is_match.items[i] && out->list.items[i].total)
            out->list.items[kept++] = out->list.items[i];
    }
    out->list.len = kept;
    VEC_SORT(&out->list, compare_totals);
}

void function_matches_free(struct function_matches *matches)
{
    VEC_FREE(&matches->list);
    free(matches->owners);
}

struct counter {
    const struct profile *profile;
    const uint32_t *owners;
    struct annotation *out;
    struct intern line_keys;
    struct intern address_keys;
    uint32_t sample;
    int64_t count;
};

static void counter_free(struct counter *counter)
{
    intern_free(&counter->line_keys);
    intern_free(&counter->address_keys);
}

static void count_line(struct counter *counter, const struct profile_line *line, bool is_self)
{
    const uint32_t key[] = {profile_function(counter->profile, line->function)->filename,
                            line->line};
    uint32_t number = intern_add(&counter->line_keys, key, sizeof(key));

    if (number >= counter->out->lines.len)
        VEC_PUSH(&counter->out->lines, {.filename = key[0], .line = key[1]});
    add_to_share(&counter->out->lines.items[number].share, is_self, counter->sample,
                 counter->count);
}

static void count_address(struct counter *counter, const struct profile_location *location,
                          const struct profile_location *callee)
{
    const struct profile *profile = counter->profile;
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
    uint64_t offset = location->address - mapping->start + mapping->file_offset;
    uint32_t number = intern_add(&counter->address_keys, &offset, sizeof(offset));
    uint32_t outermost = counter->owners[location->first_line + location->line_count - 1];

    if (number >= counter->out->addresses.len)
        VEC_PUSH(&counter->out->addresses,
                 {.file_offset = offset, .is_inlined = outermost != counter->out->function.number});

    struct annotated_address *address = &counter->out->addresses.items[number];

    add_to_share(&address->share, !callee, counter->sample, counter->count);
    if (callee && callee->line_count) {
        uint32_t function =
            profile->lines.items[callee->first_line + callee->line_count - 1].function;
        uint32_t name = profile_function(profile, function)->name;

        address->has_more_callees |= address->callee && address->callee != name;
        address->callee = address->callee ?: name;
    }
}

/* `callee` is NULL for a leaf. */
static void count_frame(struct counter *counter, const struct profile_location *location,
                        const struct profile_location *callee)
{
    const struct profile *profile = counter->profile;

    for (size_t i = location->first_line; i < location->first_line + location->line_count; i++) {
        if (counter->owners[i] != counter->out->function.number)
            continue;
        add_to_share(&counter->out->share, !callee, counter->sample, counter->count);
        count_line(counter, &profile->lines.items[i], !callee);
        if (location->kind == FRAME_NATIVE && location->address &&
            profile->mappings.items[location->mapping].limit)
            count_address(counter, location, callee);
        return;
    }
}

static int compare_lines(const void *left, const void *right)
{
    const struct annotated_line *a = left, *b = right;

    return COMPARE(a->filename, b->filename) ?: COMPARE(a->line, b->line);
}

static int compare_addresses(const void *left, const void *right)
{
    const struct annotated_address *a = left, *b = right;

    return COMPARE(a->file_offset, b->file_offset);
}

void annotation_build(const struct profile *profile, size_t value,
                      const struct function_matches *matches, size_t index, struct annotation *out)
{
    AUTO(counter_free)
    struct counter counter = {.profile = profile, .owners = matches->owners, .out = out};
    const struct profile_location *locations = profile->locations.items;

    *out = (struct annotation){.function = matches->list.items[index],
                               .profile_total = profile_value_total(profile, value)};
    for (; counter.sample < profile_sample_count(profile); counter.sample++) {
        struct profile_stack stack =
            profile_stack(profile, profile_sample(profile, counter.sample).stack);

        counter.count = profile_values(profile, counter.sample)[value];
        for (size_t i = 0; counter.count && i < stack.len; i++)
            count_frame(&counter, &locations[stack.locations[i]],
                        i ? &locations[stack.locations[i - 1]] : NULL);
    }
    VEC_SORT(&out->lines, compare_lines);
    VEC_SORT(&out->addresses, compare_addresses);
}

void annotation_free(struct annotation *annotation)
{
    VEC_FREE(&annotation->lines);
    VEC_FREE(&annotation->addresses);
}

size_t annotation_first_address(const struct annotation *annotation, uint64_t file_offset)
{
    size_t low = 0, high = annotation->addresses.len;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (annotation->addresses.items[middle].file_offset < file_offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
