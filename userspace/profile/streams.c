#include "profile/streams.h"

#include <stdlib.h>
#include <string.h>

#include "abi/off_cpu.h"
#include "profile/levels.h"
#include "profile/values.h"

const struct stream streams[STREAM_COUNT] = {
    [STREAM_CPU] = {.name = "cpu", .type = "cpu"},
    [STREAM_OFF_CPU] = {"off-cpu", "off_cpu", "off_cpu_samples", "off_cpu_samples", WAIT_PERIOD_NS},
    [STREAM_HEAP] = {.name = "heap", .type = TYPE_INUSE_SPACE, .first_type = TYPE_ALLOC_OBJECTS},
};

enum stream_id stream_by_name(const char *name)
{
    enum stream_id id = 0;

    while (id < STREAM_COUNT && strcmp(streams[id].name, name) != 0)
        id++;
    return id;
}

static const struct stream *stream_started_by(const char *type)
{
    for (const struct stream *stream = streams; stream < streams + STREAM_COUNT; stream++) {
        if (stream->first_type && !strcmp(stream->first_type, type))
            return stream;
    }
    return NULL;
}

bool stream_is_count_type(const char *type)
{
    const struct stream *stream = stream_started_by(type);

    return stream && stream->count_type;
}

uint64_t stream_sample_total(const struct profile *profile, enum stream_id id)
{
    uint64_t total = 0;

    for (size_t type = 1; id != STREAM_HEAP && type < profile->sample_types.len; type++) {
        if (strcmp(profile_type_name(profile, type), streams[id].type) != 0)
            continue;
        for (uint32_t i = 0; i < profile_sample_count(profile); i++)
            total += (uint64_t)profile_values(profile, i)[type - 1];
    }
    return total;
}

/* A first stream that others can follow starts with `samples`. */
static bool starts_later_stream(const struct profile *profile, size_t type)
{
    return stream_started_by(profile_type_name(profile, type)) &&
           !strcmp(profile_type_name(profile, 0), "samples");
}

/* The first sample type of a stream; past the last stream, the number of types. */
static size_t first_type(const struct profile *profile, size_t index)
{
    size_t type = 0;

    while (index && type < profile->sample_types.len) {
        if (++type < profile->sample_types.len && starts_later_stream(profile, type))
            index--;
    }
    return type;
}

size_t streams_count(const struct profile *profile)
{
    size_t count = 1;

    for (size_t type = 0; type < profile->sample_types.len; type++)
        count += starts_later_stream(profile, type);
    return count;
}

static bool find_stream(const struct profile *profile, const char *wanted, size_t *index)
{
    *index = 0;
    for (size_t type = 0; type < profile->sample_types.len; type++) {
        const char *name = profile_type_name(profile, type);
        bool starts_stream = starts_later_stream(profile, type);

        *index += starts_stream;
        if (!strcmp(name, wanted) && !(starts_stream && stream_is_count_type(name)))
            return true;
    }
    return false;
}

bool streams_have_type(const struct profile *profile, const char *type)
{
    size_t index;

    return find_stream(profile, type, &index);
}

size_t streams_find(const struct profile *profile, const char *type)
{
    size_t index;

    return type && find_stream(profile, type, &index) ? index : 0;
}

static bool has_value(const int64_t *values, size_t count)
{
    while (count && !values[count - 1])
        count--;
    return count;
}

struct profile *stream_view_new(const struct profile *profile, size_t index)
{
    struct profile *view = xmemdup(profile, sizeof(*profile));
    size_t first = first_type(profile, index), width = first_type(profile, index + 1) - first;

    memset(&view->sample_types, 0, sizeof(view->sample_types));
    memset(&view->samples, 0, sizeof(view->samples));
    memset(&view->values, 0, sizeof(view->values));
    memset(&view->taken, 0, sizeof(view->taken));
    memset(&view->moments, 0, sizeof(view->moments)); /* an agent keeps no timeline */
    VEC_APPEND(&view->sample_types, profile->sample_types.items + first, width);
    if (first) {
        const struct stream *stream = stream_started_by(profile_type_name(profile, first));
        uint32_t space;

        view->period = stream->period ?: profile->heap_period;
        view->period_type = view->sample_types.items[width - 1];
        view->default_sample_type = view->period_type.type;
        if (stream->count_type)
            view->sample_types.items[0].type = profile->sample_types.items[0].type;
        else if (intern_find(&profile->strings, HEAP_PERIOD_TYPE, sizeof(HEAP_PERIOD_TYPE), &space))
            view->period_type.type = space;
    }
    view->heap_period = 0;
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        const int64_t *values = profile_values(profile, i) + first;

        if (width < profile->sample_types.len && !has_value(values, width))
            continue;
        profile_add_taken(view, profile_add_sample(view, profile_sample(profile, i), values),
                          profile_taken(profile, i));
    }
    return view;
}

void stream_view_release(struct profile **view)
{
    if (!*view)
        return;
    VEC_FREE(&(*view)->sample_types);
    intern_free(&(*view)->samples);
    VEC_FREE(&(*view)->values);
    VEC_FREE(&(*view)->taken);
    VEC_FREE(&(*view)->moments);
    free(TAKE(*view));
}

void streams_keep(struct profile *profile, size_t index)
{
    if (streams_count(profile) == 1)
        return;

    AUTO_STREAM_VIEW struct profile *view = stream_view_new(profile, index);
    struct profile whole = *profile;

    *profile = *view;
    *view = whole; /* releasing it frees just the tables that were replaced */
}
