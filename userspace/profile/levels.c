#include "profile/levels.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "profile/values.h"

#define COMMENT_START "memory in use was read at Unix time, in ns: "
#define COMMENT_UNREAD "memory in use was not read"

bool type_is_level(const char *type)
{
    return !strcmp(type, TYPE_INUSE_OBJECTS) || !strcmp(type, TYPE_INUSE_SPACE);
}

bool type_is_heap(const char *type)
{
    return type_is_level(type) || !strcmp(type, TYPE_ALLOC_OBJECTS) ||
           !strcmp(type, TYPE_ALLOC_SPACE);
}

size_t heap_partner(const struct profile *profile, size_t index)
{
    const char *type = profile_type_name(profile, index);

    for (size_t i = 0; type_is_heap(type) && i < profile->sample_types.len; i++) {
        const char *other = profile_type_name(profile, i);

        if (type_is_heap(other) && type_is_level(other) == type_is_level(type) &&
            strcmp(other, type) != 0)
            return i;
    }
    return SIZE_MAX;
}

bool profile_is_level(const struct profile *profile, size_t index)
{
    return type_is_level(profile_type_name(profile, index));
}

bool profile_has_levels(const struct profile *profile)
{
    for (size_t type = 0; type < profile->sample_types.len; type++) {
        if (profile_is_level(profile, type))
            return true;
    }
    return false;
}

bool levels_are_read(const struct profile *profile)
{
    return profile->levels_ns != LEVELS_UNREAD && profile_has_levels(profile);
}

int64_t levels_time_ns(const struct profile *profile)
{
    if (profile->levels_ns > 0)
        return profile->levels_ns;
    return profile->time_ns ? profile_value_add(profile->time_ns, profile->duration_ns) : 0;
}

void levels_clear(struct profile *profile)
{
    size_t width = profile->sample_types.len;

    for (size_t type = 0; type < width; type++) {
        if (!profile_is_level(profile, type))
            continue;
        for (size_t at = type; at < profile->values.len; at += width)
            profile->values.items[at] = 0;
    }
}

void levels_set_unread(struct profile *profile)
{
    profile->levels_ns = LEVELS_UNREAD;
    levels_clear(profile);
}

void levels_prune(struct profile *profile)
{
    if (!profile_has_levels(profile) || profile->moments.len)
        return;

    struct profile old = *profile;

    profile->samples = (struct intern){0};
    memset(&profile->values, 0, sizeof(profile->values));
    memset(&profile->taken, 0, sizeof(profile->taken));
    for (uint32_t i = 0; i < profile_sample_count(&old); i++) {
        const int64_t *values = profile_values(&old, i);
        size_t width = old.sample_types.len;

        while (width && !values[width - 1])
            width--;
        if (width)
            profile_add_taken(profile, profile_add_sample(profile, profile_sample(&old, i), values),
                              profile_taken(&old, i));
    }
    intern_free(&old.samples);
    VEC_FREE(&old.values);
    VEC_FREE(&old.taken);
}

struct error *levels_check_read(const struct profile *profile, size_t index)
{
    if (!profile_is_level(profile, index) || levels_are_read(profile))
        return NULL;

    struct error *error =
        error_new("there is no reading of %s in that time: take a longer range, or the sample "
                  "type %s",
                  profile_type_name(profile, index), TYPE_ALLOC_SPACE);

    error->errnum = ENODATA;
    return error;
}

int64_t heap_rate(const struct profile *profile)
{
    if (!strcmp(profile_string(profile, profile->period_type.type), HEAP_PERIOD_TYPE))
        return profile->period;
    return profile->heap_period;
}

void heap_set_stream_rate(struct profile *profile, int64_t rate)
{
    profile->heap_period = rate;
    if (rate)
        profile_add_string(profile, HEAP_PERIOD_TYPE); /* a view of the stream cannot add it */
}

char *levels_comment(const struct profile *profile)
{
    if (!profile_has_levels(profile) || !profile->levels_ns ||
        profile->levels_ns == profile_value_add(profile->time_ns, profile->duration_ns))
        return NULL;
    if (profile->levels_ns == LEVELS_UNREAD)
        return xstrdup(COMMENT_UNREAD);
    return xasprintf(COMMENT_START "%" PRId64, profile->levels_ns);
}

bool levels_take_comment(struct profile *profile, const char *text)
{
    char *end;

    if (!strcmp(text, COMMENT_UNREAD)) {
        profile->levels_ns = LEVELS_UNREAD;
        return true;
    }
    if (strncmp(text, COMMENT_START, strlen(COMMENT_START)) != 0)
        return false;

    int64_t time_ns = strtoll(text + strlen(COMMENT_START), &end, 10);

    if (time_ns <= 0 || *end)
        return false;
    profile->levels_ns = time_ns;
    return true;
}
