#include "profile/merge.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "profile/levels.h"
#include "profile/values.h"

#define FILTERED_OUT UINT32_MAX

struct mapping_key {
    uint64_t fixed_start;
    uint64_t file_offset;
    uint32_t path;
    uint32_t build_id;
    uint64_t has_range;
};

/* A location's lines follow this in its key, since an address can hold other code later. */
struct location_key {
    uint64_t address;
    uint32_t mapping;
    uint32_t kind;
};

struct profile_merger {
    const struct profile_filter *filter;
    struct profile *sum;
    bool has_replaced_levels;
    struct intern mapping_keys;
    struct intern location_keys;
    struct intern comments;
    struct intern judged_names;
    VEC(uint8_t) name_marks; /* a filter_mark for each of `judged_names` */
    struct bytes key;
    VEC(struct profile_line) lines;
    VEC(uint32_t) frames;
    VEC(struct profile_label) labels;
};

/* One profile on its way in. Each array gives an index in the sum plus one, or 0 before first use,
 * so that only what the kept samples need is copied. */
struct input {
    struct profile_merger *merger;
    const struct profile *profile;
    const struct profile_selection *selection; /* NULL for all of it */
    uint32_t *strings, *functions, *mappings, *locations, *stacks, *labels, *samples;
    uint32_t *marks; /* each function's filter_mark, plus one */
};

static void start(struct profile_merger *merger, const struct profile_filter *filter)
{
    *merger = (struct profile_merger){.filter = filter, .sum = profile_new()};
    intern_add(&merger->mapping_keys, &(struct mapping_key){0}, sizeof(struct mapping_key));
}

static void free_tables(struct profile_merger *merger)
{
    intern_free(&merger->mapping_keys);
    intern_free(&merger->location_keys);
    intern_free(&merger->comments);
    intern_free(&merger->judged_names);
    VEC_FREE(&merger->name_marks);
    VEC_FREE(&merger->key);
    VEC_FREE(&merger->lines);
    VEC_FREE(&merger->frames);
    VEC_FREE(&merger->labels);
}

struct profile_merger *profile_merger_new(const struct profile_filter *filter)
{
    struct profile_merger *merger = xcalloc(1, sizeof(*merger));

    start(merger, filter);
    return merger;
}

void profile_merger_free(struct profile_merger *merger)
{
    if (!merger)
        return;
    free_tables(merger);
    profile_free(merger->sum);
    free(merger);
}

struct profile *profile_merger_take(struct profile_merger *merger)
{
    struct profile *sum = merger->sum;

    if (!sum->sample_types.len)
        profile_add_sample_type(sum, "samples", "count");
    if (merger->has_replaced_levels)
        levels_prune(sum);
    /* A filter may have left out all that was sampled at the longest period. */
    if (merger->filter)
        sum->period = profile_tick_ns(sum) ?: sum->period;
    free_tables(merger);
    start(merger, merger->filter);
    return sum;
}

uint64_t profile_mapping_fixed_start(const struct profile *profile, uint32_t mapping)
{
    const char *path = profile_string(profile, profile->mappings.items[mapping].path);
    bool is_anonymous =
        !*path || !strcmp(path, ANONYMOUS_MAPPING_NAME) || !strcmp(path, INTERPRETED_MAPPING_NAME);

    return is_anonymous ? profile->mappings.items[mapping].start : 0;
}

static uint32_t take_string(struct input *input, uint32_t index)
{
    if (!input->strings[index])
        input->strings[index] =
            1 + profile_add_string(input->merger->sum, profile_string(input->profile, index));
    return input->strings[index] - 1;
}

static uint32_t take_function(struct input *input, uint32_t index)
{
    if (!input->functions[index]) {
        struct profile_function function = *profile_function(input->profile, index);

        function.name = take_string(input, function.name);
        function.system_name = take_string(input, function.system_name);
        function.filename = take_string(input, function.filename);
        input->functions[index] = 1 + profile_add_function(input->merger->sum, &function);
    }
    return input->functions[index] - 1;
}

static uint32_t take_mapping(struct input *input, uint32_t index)
{
    if (input->mappings[index])
        return input->mappings[index] - 1;

    struct profile_merger *merger = input->merger;
    struct profile_mapping from = input->profile->mappings.items[index];
    uint64_t size = from.limit - from.start;

    from.path = take_string(input, from.path);
    from.build_id = take_string(input, from.build_id);

    struct mapping_key key = {profile_mapping_fixed_start(input->profile, index), from.file_offset,
                              from.path, from.build_id, from.limit != 0};
    uint32_t found;

    if (intern_find(&merger->mapping_keys, &key, sizeof(key), &found) &&
        size > UINT64_MAX - merger->sum->mappings.items[found].start)
        key.fixed_start = from.start + 1;
    found = intern_add(&merger->mapping_keys, &key, sizeof(key));
    if (found == merger->sum->mappings.len)
        profile_add_mapping(merger->sum, &from);

    struct profile_mapping *to = &merger->sum->mappings.items[found];

    to->limit = MAX(to->limit, to->start + size);
    to->has_functions |= from.has_functions;
    to->has_filenames |= from.has_filenames;
    to->has_line_numbers |= from.has_line_numbers;
    to->has_inline_frames |= from.has_inline_frames;
    input->mappings[index] = found + 1;
    return found;
}

/* Finds or adds the location that has this key and the lines in `merger->lines`. */
static uint32_t add_location(struct profile_merger *merger, struct location_key key)
{
    merger->key.len = 0;
    VEC_APPEND(&merger->key, &key, sizeof(key));
    VEC_APPEND(&merger->key, merger->lines.items, merger->lines.len * sizeof(struct profile_line));

    uint32_t found = intern_add(&merger->location_keys, merger->key.items, merger->key.len);

    if (found == merger->sum->locations.len) {
        profile_add_location(merger->sum, key.mapping, key.address, key.kind);
        profile_set_lines(merger->sum, found, merger->lines.items, merger->lines.len);
    }
    return found;
}

uint32_t profile_merger_marker(struct profile_merger *merger, const char *name)
{
    struct profile_function mark = {.name = profile_add_string(merger->sum, name)};

    merger->lines.len = 0;
    VEC_PUSH(&merger->lines, {.function = profile_add_function(merger->sum, &mark)});
    return add_location(merger, (struct location_key){.kind = FRAME_MARKER});
}

static uint32_t copy_location(struct input *input, uint32_t index)
{
    struct profile_merger *merger = input->merger;
    const struct profile *profile = input->profile;
    const struct profile_location *from = &profile->locations.items[index];
    struct location_key key = {from->address, take_mapping(input, from->mapping), from->kind};

    if (key.address)
        key.address += merger->sum->mappings.items[key.mapping].start -
                       profile->mappings.items[from->mapping].start;
    merger->lines.len = 0;
    for (uint32_t i = 0; i < from->line_count; i++) {
        struct profile_line line = profile->lines.items[from->first_line + i];

        line.function = take_function(input, line.function);
        VEC_PUSH(&merger->lines, line);
    }
    return add_location(merger, key);
}

static unsigned marks_of_function(struct input *input, uint32_t function)
{
    struct profile_merger *merger = input->merger;

    if (!input->marks[function]) {
        const char *name =
            profile_string(input->profile, profile_function(input->profile, function)->name);
        uint32_t judged = intern_add(&merger->judged_names, name, strlen(name));

        if (judged == merger->name_marks.len)
            VEC_PUSH(&merger->name_marks, profile_filter_mark_name(merger->filter, name));
        input->marks[function] = 1 + merger->name_marks.items[judged];
    }
    return input->marks[function] - 1;
}

static bool keeps_stack(struct input *input, struct profile_stack stack)
{
    const struct profile *profile = input->profile;
    unsigned marks = 0;

    for (size_t i = 0; input->merger->filter && i < stack.len; i++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[i]];

        for (uint32_t line = 0; line < location->line_count; line++)
            marks |= marks_of_function(input,
                                       profile->lines.items[location->first_line + line].function);
    }
    return profile_filter_keeps_marks(input->merger->filter, marks);
}

static uint32_t copy_stack(struct input *input, uint32_t index, size_t skipped_frames)
{
    struct profile_merger *merger = input->merger;
    struct profile_stack stack = profile_stack(input->profile, index);

    if (!keeps_stack(input, stack))
        return FILTERED_OUT;
    if (skipped_frames)
        stack =
            (struct profile_stack){stack.locations + skipped_frames, stack.len - skipped_frames};

    bool is_cut = input->selection && stack.len > input->selection->max_frames;
    size_t len = is_cut ? input->selection->max_frames - 1 : stack.len;

    VEC_RESERVE(&merger->frames, len + 1);
    for (size_t i = 0; i < len; i++) {
        uint32_t *known = &input->locations[stack.locations[i]];

        if (!*known)
            *known = 1 + copy_location(input, stack.locations[i]);
        merger->frames.items[i] = *known - 1;
    }
    if (is_cut)
        merger->frames.items[len++] = profile_merger_marker(merger, FRAME_NAME_TRUNCATED);
    return 1 + profile_add_stack(merger->sum, merger->frames.items, len);
}

static uint32_t copy_labels(struct input *input, uint32_t index)
{
    struct profile_merger *merger = input->merger;
    struct profile_labels set = profile_labels(input->profile, index);

    if (!profile_filter_keeps_labels(merger->filter, input->profile, index))
        return FILTERED_OUT;
    merger->labels.len = 0;
    if (input->selection) {
        VEC_FOR_EACH(pair, &input->selection->labels[index])
            VEC_PUSH(&merger->labels, {.key = profile_add_string(merger->sum, pair->key),
                                       .text = profile_add_string(merger->sum, pair->value)});
        return 1 + profile_add_labels(merger->sum, merger->labels.items, merger->labels.len);
    }
    VEC_APPEND(&merger->labels, set.items, set.len);
    VEC_FOR_EACH(label, &merger->labels) {
        label->key = take_string(input, label->key);
        label->text = take_string(input, label->text);
        label->unit = take_string(input, label->unit);
    }
    return 1 + profile_add_labels(merger->sum, merger->labels.items, set.len);
}

static void take_sample(struct input *input, uint32_t index)
{
    struct profile_sample sample = profile_sample(input->profile, index);
    uint32_t *labels = &input->labels[sample.labels];
    uint32_t *stack = &input->stacks[sample.stack];

    if (!*labels)
        *labels = copy_labels(input, sample.labels);
    if (*labels == FILTERED_OUT)
        return;
    if (!*stack)
        *stack = copy_stack(input, sample.stack, 0);
    if (*stack == FILTERED_OUT)
        return;
    sample = (struct profile_sample){*stack - 1, *labels - 1};
    input->samples[index] =
        1 + profile_add_sample(input->merger->sum, sample, profile_values(input->profile, index));
    profile_add_taken(input->merger->sum, input->samples[index] - 1,
                      profile_taken(input->profile, index));
}

static struct value_type take_type(struct input *input, struct value_type type)
{
    return (struct value_type){take_string(input, type.type), take_string(input, type.unit)};
}

static struct error *take_header(struct input *input)
{
    const struct profile *from = input->profile;
    struct profile *sum = input->merger->sum;

    if (!sum->sample_types.len) {
        VEC_FOR_EACH(type, &from->sample_types)
            VEC_PUSH(&sum->sample_types, take_type(input, *type));
        sum->default_sample_type = take_string(input, from->default_sample_type);
        sum->period_type = take_type(input, from->period_type);
        sum->drop_frames = take_string(input, from->drop_frames);
        sum->keep_frames = take_string(input, from->keep_frames);
        sum->doc_url = take_string(input, from->doc_url);
        sum->levels_ns = profile_has_levels(from) ? LEVELS_UNREAD : 0;
    }
    if (sum->sample_types.len != from->sample_types.len)
        return error_new("it has %zu sample types, but those before it have %zu",
                         from->sample_types.len, sum->sample_types.len);
    for (size_t i = 0; i < from->sample_types.len; i++) {
        struct value_type ours = sum->sample_types.items[i];
        struct value_type theirs = take_type(input, from->sample_types.items[i]);

        if (ours.type != theirs.type || ours.unit != theirs.unit)
            return error_new("it measures %s/%s, but those before it measure %s/%s",
                             profile_string(sum, theirs.type), profile_string(sum, theirs.unit),
                             profile_string(sum, ours.type), profile_string(sum, ours.unit));
    }
    if (from->time_ns && sum->time_ns && from->time_ns < sum->time_ns) {
        VEC_FOR_EACH(moment, &sum->moments)
            moment->time_ns += (uint64_t)sum->time_ns - (uint64_t)from->time_ns;
    }
    if (from->time_ns && (!sum->time_ns || from->time_ns < sum->time_ns))
        sum->time_ns = from->time_ns;
    sum->leaves_demangling |= from->leaves_demangling;
    sum->duration_ns = profile_value_add(sum->duration_ns, from->duration_ns);
    sum->period = MAX(sum->period, from->period);
    heap_set_stream_rate(sum, MAX(sum->heap_period, from->heap_period));
    VEC_FOR_EACH(comment, &from->comments) {
        uint32_t text = take_string(input, *comment);

        if (intern_add(&input->merger->comments, &text, sizeof(text)) == sum->comments.len)
            VEC_PUSH(&sum->comments, text);
    }
    return NULL;
}

static void take_reading(struct profile_merger *merger, const struct profile *from, bool is_beside)
{
    struct profile *sum = merger->sum;

    if (!levels_are_read(from))
        return;
    if (!is_beside && levels_are_read(sum)) {
        levels_clear(sum);
        merger->has_replaced_levels = true;
    }
    sum->levels_ns = is_beside ? MAX(sum->levels_ns, levels_time_ns(from)) : levels_time_ns(from);
}

/* Returns the one block that holds the arrays, for the caller to free. */
static uint32_t *allocate_arrays(struct input *input)
{
    const struct profile *profile = input->profile;
    const struct {
        uint32_t **array;
        size_t len;
    } arrays[] = {
        {&input->strings, profile_string_count(profile)},
        {&input->functions, profile_function_count(profile)},
        {&input->marks, profile_function_count(profile)},
        {&input->mappings, profile->mappings.len},
        {&input->locations, profile->locations.len},
        {&input->stacks, intern_count(&profile->stacks)},
        {&input->labels, intern_count(&profile->label_sets)},
        {&input->samples, profile_sample_count(profile)},
    };
    size_t total = 0;

    for (size_t i = 0; i < ARRAY_LEN(arrays); i++)
        total += arrays[i].len;

    uint32_t *block = xcalloc(total, sizeof(*block));

    for (size_t i = 0, used = 0; i < ARRAY_LEN(arrays); used += arrays[i++].len)
        *arrays[i].array = block + used;
    return block;
}

static struct error *add(struct profile_merger *merger, const struct profile *profile,
                         const struct profile_selection *selection, bool is_beside)
{
    struct input input = {.merger = merger, .profile = profile, .selection = selection};
    AUTO_FREE __attribute__((unused)) uint32_t *block = allocate_arrays(&input);

    TRY(take_header(&input));
    take_reading(merger, profile, is_beside);
    for (uint32_t i = 0; i < (selection ? selection->count : profile_sample_count(profile)); i++)
        take_sample(&input, selection ? selection->samples[i] : i);
    if (!merger->sum->main_mapping && input.mappings[profile->main_mapping])
        merger->sum->main_mapping = input.mappings[profile->main_mapping] - 1;

    /* A profile that does not know when it started is laid over the sum's start. */
    uint64_t delay_ns =
        profile->time_ns ? (uint64_t)profile->time_ns - (uint64_t)merger->sum->time_ns : 0;

    VEC_FOR_EACH(moment, &profile->moments) {
        if (input.samples[moment->sample])
            VEC_PUSH(&merger->sum->moments,
                     {moment->time_ns + delay_ns, input.samples[moment->sample] - 1, moment->cpu});
    }
    return profile_filter_check(merger->filter);
}

struct error *profile_merger_add(struct profile_merger *merger, const struct profile *profile)
{
    return add(merger, profile, NULL, false);
}

struct error *profile_merger_add_beside(struct profile_merger *merger,
                                        const struct profile *profile)
{
    return add(merger, profile, NULL, true);
}

struct profile *profile_select(const struct profile *profile,
                               const struct profile_selection *selection)
{
    struct profile_merger merger;

    start(&merger, NULL);
    /* Only a filter or a second profile can fail. */
    error_free(add(&merger, profile, selection, false));
    free_tables(&merger);
    return merger.sum;
}

struct profile *profile_merger_sum(const struct profile_merger *merger)
{
    return merger->sum;
}

struct profile_import {
    struct input input;
    uint32_t *block;
};

struct profile_import *profile_import_begin(struct profile_merger *merger,
                                            const struct profile *profile)
{
    struct profile_import *import = xcalloc(1, sizeof(*import));

    import->input = (struct input){.merger = merger, .profile = profile};
    import->block = allocate_arrays(&import->input);
    return import;
}

void profile_import_end(struct profile_import *import)
{
    free(import->block);
    free(import);
}

struct profile_sample profile_import_sample(struct profile_import *import, uint32_t sample,
                                            size_t skipped_frames)
{
    struct input *input = &import->input;
    struct profile_sample from = profile_sample(input->profile, sample);

    if (!input->labels[from.labels])
        input->labels[from.labels] = copy_labels(input, from.labels);
    if (!input->stacks[from.stack])
        input->stacks[from.stack] = copy_stack(input, from.stack, skipped_frames);
    return (struct profile_sample){input->stacks[from.stack] - 1, input->labels[from.labels] - 1};
}
