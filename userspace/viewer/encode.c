#include "viewer/encode.h"

#include <stdlib.h>
#include <string.h>

#include "profile/levels.h"
#include "profile/owners.h"
#include "profile/values.h"

#define NS_PER_MILLISECOND 1000000

struct numbering {
    uint32_t *numbers; /* by the profile's index: a number plus one, or 0 before the first use */
    uint32_t count;
};

struct encoder {
    const struct profile *profile;
    struct bytes *out;
    bool has_heap;
    struct numbering strings;
    struct numbering locations;
    struct numbering stacks;
    struct numbering label_sets;
};

static void put(struct encoder *encoder, uint64_t value)
{
    bytes_put_varint(encoder->out, value);
}

static void put_signed(struct encoder *encoder, int64_t value)
{
    put(encoder, value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1);
}

/* Returns whether the definition has to follow. */
static bool put_use(struct encoder *encoder, struct numbering *numbering, uint32_t index)
{
    bool is_first = !numbering->numbers[index];

    if (is_first)
        numbering->numbers[index] = ++numbering->count;
    put(encoder, numbering->numbers[index] - 1);
    return is_first;
}

static void put_string(struct encoder *encoder, uint32_t string)
{
    if (!put_use(encoder, &encoder->strings, string))
        return;

    const char *text = profile_string(encoder->profile, string);
    size_t len = strlen(text);

    put(encoder, len);
    VEC_APPEND(encoder->out, text, len);
}

static void put_location(struct encoder *encoder, uint32_t index)
{
    if (!put_use(encoder, &encoder->locations, index))
        return;

    const struct profile *profile = encoder->profile;
    const struct profile_location *location = &profile->locations.items[index];

    put_string(encoder, profile->mappings.items[location->mapping].path);
    put(encoder, location->line_count);
    for (uint32_t i = location->line_count; i-- > 0;) {
        const struct profile_line *line = &profile->lines.items[location->first_line + i];
        const struct profile_function *function = profile_function(profile, line->function);

        put_string(encoder, function->name ? function->name : function->system_name);
        put_string(encoder, function->filename);
        put(encoder, line->line);
        put(encoder, i + 1 < location->line_count ? FRAME_INLINED : location->kind);
    }
}

static size_t frames_after_owner(const struct profile *profile, struct profile_stack stack)
{
    struct frame_index owner = owner_of_stack(profile, stack);
    size_t count = owner.line;

    for (size_t depth = 0; depth < owner.depth; depth++)
        count += profile->locations.items[stack.locations[depth]].line_count ?: 1;
    return count;
}

static void put_stack(struct encoder *encoder, uint32_t index)
{
    if (!put_use(encoder, &encoder->stacks, index))
        return;

    struct profile_stack stack = profile_stack(encoder->profile, index);

    put(encoder, stack.len);
    for (size_t i = stack.len; i-- > 0;)
        put_location(encoder, stack.locations[i]);
    put(encoder, encoder->has_heap ? frames_after_owner(encoder->profile, stack) : 0);
}

static void put_labels(struct encoder *encoder, uint32_t index)
{
    if (!put_use(encoder, &encoder->label_sets, index))
        return;

    struct profile_labels labels = profile_labels(encoder->profile, index);

    put(encoder, labels.len);
    for (size_t i = 0; i < labels.len; i++) {
        put_string(encoder, labels.items[i].key);
        put_string(encoder, labels.items[i].text);
        if (!labels.items[i].text)
            put_signed(encoder, labels.items[i].number);
    }
}

static size_t shown_type(const struct profile *profile)
{
    return profile->sample_types.len ? profile_default_index(profile) : 0;
}

static void put_header(struct encoder *encoder)
{
    const struct profile *profile = encoder->profile;

    VEC_APPEND(encoder->out, "cbpv", 4);
    put_signed(encoder, profile->time_ns / NS_PER_MILLISECOND);
    put_signed(encoder, profile->duration_ns);
    put(encoder, profile->sample_types.len);
    VEC_FOR_EACH(type, &profile->sample_types) {
        put_string(encoder, type->type);
        put_string(encoder, type->unit);
    }
    put(encoder, shown_type(profile));
    put_string(encoder, profile->period_type.type);
    put_string(encoder, profile->period_type.unit);
    put_signed(encoder, profile->period);
    put_signed(encoder, levels_are_read(profile) ? levels_time_ns(profile) / NS_PER_MILLISECOND
                                                 : LEVELS_UNREAD);
    put(encoder, profile->comments.len);
    VEC_FOR_EACH(comment, &profile->comments)
        put_string(encoder, *comment);
}

static void put_samples(struct encoder *encoder)
{
    const struct profile *profile = encoder->profile;
    uint32_t count = profile_sample_count(profile);

    put(encoder, count);
    for (uint32_t i = 0; i < count; i++) {
        struct profile_sample sample = profile_sample(profile, i);
        const int64_t *values = profile_values(profile, i);

        put_stack(encoder, sample.stack);
        put_labels(encoder, sample.labels);
        for (size_t type = 0; type < profile->sample_types.len; type++)
            put_signed(encoder, values[type]);
    }
}

static void put_moments(struct encoder *encoder)
{
    uint64_t previous_ns = 0;

    put(encoder, encoder->profile->moments.len);
    VEC_FOR_EACH(moment, &encoder->profile->moments) {
        put_signed(encoder, (int64_t)(moment->time_ns - previous_ns));
        put(encoder, moment->sample);
        previous_ns = moment->time_ns;
    }
}

static struct numbering numbering_new(size_t count)
{
    return (struct numbering){.numbers = xcalloc(count + 1, sizeof(uint32_t))};
}

void viewer_encode(const struct profile *profile, struct bytes *out)
{
    struct encoder encoder = {
        .profile = profile,
        .out = out,
        .strings = numbering_new(profile_string_count(profile)),
        .locations = numbering_new(profile->locations.len),
        .stacks = numbering_new(intern_count(&profile->stacks)),
        .label_sets = numbering_new(intern_count(&profile->label_sets)),
    };

    for (size_t type = 0; type < profile->sample_types.len; type++)
        encoder.has_heap |= type_is_heap(profile_type_name(profile, type));
    put_header(&encoder);
    put_samples(&encoder);
    put_moments(&encoder);
    free(encoder.strings.numbers);
    free(encoder.locations.numbers);
    free(encoder.stacks.numbers);
    free(encoder.label_sets.numbers);
}

void viewer_add_warning(struct profile *profile, const char *text)
{
    AUTO_FREE char *comment = xasprintf("warning: %s", text);

    VEC_PUSH(&profile->comments, profile_add_string(profile, comment));
}
