#include "recording/event_types.h"

#include <string.h>

#define EVENT_LABEL "event"

/* The session's values. */
enum {
    VALUE_COUNT,
    VALUE_WEIGHT,
};

static uint32_t add_name(struct event_types *types, const struct recorded_event *event)
{
    AUTO_FREE char *name = recorded_event_name(event);
    uint32_t number = intern_add(&types->numbers, name, strlen(name) + 1);

    if (number == types->names.len) {
        VEC_PUSH(&types->names, (const char *)intern_get(&types->numbers, number).data);
        VEC_PUSH(&types->events.list, {0});
    }
    return number;
}

void event_types_find(const struct perf_file *file, const struct survey *survey,
                      struct event_types *out)
{
    for (size_t i = 0; i < survey->sample_counts.len; i++) {
        uint64_t count = survey->sample_counts.items[i];
        uint32_t number = count ? add_name(out, file->events.items[i]) : 0;

        VEC_PUSH(&out->details, number);
        if (!count)
            continue;
        out->events.list.items[number].sample_count += count;
        out->events.lacks_period |= !recorded_event_has_periods(file->events.items[i]);
    }
    out->events.has_weights = survey->has_weights;
    out->events.lost_count = survey->lost_count;
    measures_add(&out->measures, (struct measure){"samples", "count", 1 << SOURCE_CLOCK, false});
    measures_add(&out->measures, (struct measure){"period", "count", 1 << SOURCE_CLOCK, true});
    if (out->names.len > 1) {
        out->measures.details[SOURCE_CLOCK] = (struct detail_label){
            .key = EVENT_LABEL, .texts = out->names.items, .text_count = out->names.len};
    }
}

static bool find_event(const struct event_types *types, const struct profile *profile,
                       uint32_t sample, uint32_t *number)
{
    const struct profile_label *label =
        profile_find_label(profile, profile_sample(profile, sample).labels, EVENT_LABEL);
    const char *name = label ? profile_string(profile, label->text) : "";

    return intern_find(&types->numbers, name, strlen(name) + 1, number);
}

uint64_t event_types_apply(struct event_types *types, struct profile *profile)
{
    AUTO_FREE int64_t *old = TAKE(profile->values.items);
    uint64_t orphan_count = 0;

    for (size_t i = 0; i < types->names.len; i++)
        types->events.list.items[i].name = profile_add_string(profile, types->names.items[i]);
    VEC_FREE(&profile->values);
    profile->sample_types.len = 0;
    profile->period_type = (struct value_type){0};
    profile->default_sample_type = 0;

    bool has_own_types = perf_events_add_types(&types->events, profile);

    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        const int64_t *measured = old + sample * types->measures.len;
        int64_t values[PERF_EVENTS_MAX_TYPES] = {0};
        uint32_t number;

        if (!has_own_types) {
            values[0] = measured[profile->sample_types.len > 1 ? VALUE_COUNT : VALUE_WEIGHT];
            values[1] = measured[VALUE_WEIGHT];
        } else if (find_event(types, profile, sample, &number)) {
            values[number] = measured[VALUE_WEIGHT];
        } else {
            orphan_count += (uint64_t)measured[VALUE_COUNT];
        }
        VEC_APPEND(&profile->values, values, profile->sample_types.len);
    }
    return orphan_count;
}

void event_types_free(struct event_types *types)
{
    intern_free(&types->numbers);
    VEC_FREE(&types->details);
    VEC_FREE(&types->names);
    VEC_FREE(&types->events.list);
}
