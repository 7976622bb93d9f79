#include "web/history.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/streams.h"
#include "profile/values.h"
#include "viewer/encode.h"
#include "web/jobs.h"

#define MAX_WARNINGS 20
#define FRAME_NAME_RARE "[rare stacks]"

struct remarks {
    char *lines[MAX_WARNINGS];
    size_t len;
};

struct condenser {
    struct profile_merger *filtered; /* NULL without a filter */
    struct profile_merger *merger;
    size_t max_rows;
    size_t rows; /* in `merger`, at most */
    bool drops_ids;
};

static void keep_warning(void *context, enum notice_level level, const char *line)
{
    struct remarks *remarks = context;

    if (level == NOTICE_WARNING && remarks->len < MAX_WARNINGS)
        remarks->lines[remarks->len++] = xstrdup(line);
}

static void remarks_free(struct remarks *remarks)
{
    while (remarks->len)
        free(remarks->lines[--remarks->len]);
}

static void add_remarks(struct profile *profile, const struct remarks *remarks)
{
    for (size_t i = 0; i < remarks->len; i++)
        viewer_add_warning(profile, remarks->lines[i]);
}

/* Releases a profile whose default type is a level with no reading. */
static struct error *check_reading(struct profile **profile)
{
    struct error *error = levels_check_read(*profile, profile_default_index(*profile));

    if (error)
        profile_release(profile);
    return error;
}

struct error *history_read(const char *folder, const struct store_query *query,
                           struct profile **out)
{
    AUTO(remarks_free) struct remarks remarks = {0};

    TRY(store_query(folder, query, &(struct notice_sink){keep_warning, &remarks}, out));
    add_remarks(*out, &remarks);
    return check_reading(out);
}

/* `samples` has the new stack and labels of each sample. Those that become equal are merged. */
static void replace_samples(struct profile *profile, const struct profile_sample *samples)
{
    uint32_t count = profile_sample_count(profile);
    AUTO_FREE int64_t *values = TAKE(profile->values.items);

    VEC_FREE(&profile->values);
    intern_free(&profile->samples);
    profile->samples = (struct intern){0};
    for (uint32_t i = 0; i < count; i++)
        profile_add_sample(profile, samples[i], values + i * profile->sample_types.len);
}

static uint32_t without_ids(struct profile *profile, uint32_t labels)
{
    struct profile_labels set = profile_labels(profile, labels);
    AUTO_FREE struct profile_label *kept = xcalloc(set.len + 1, sizeof(*kept));
    size_t count = 0;

    for (size_t i = 0; i < set.len; i++) {
        const char *key = profile_string(profile, set.items[i].key);

        if (strcmp(key, "pid") != 0 && strcmp(key, "tid") != 0)
            kept[count++] = set.items[i];
    }
    return profile_add_labels(profile, kept, count);
}

static void drop_ids(struct profile *profile)
{
    uint32_t set_count = intern_count(&profile->label_sets);
    AUTO_FREE uint32_t *sets = xcalloc(set_count, sizeof(*sets));
    AUTO_FREE struct profile_sample *samples =
        xcalloc(profile_sample_count(profile) + 1, sizeof(*samples));

    for (uint32_t i = 0; i < set_count; i++)
        sets[i] = without_ids(profile, i);
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        samples[i] = profile_sample(profile, i);
        samples[i].labels = sets[samples[i].labels];
    }
    replace_samples(profile, samples);
}

static int heavier_first(const void *a, const void *b)
{
    return COMPARE(*(const int64_t *)b, *(const int64_t *)a);
}

/* Samples no heavier than the one at rank `max_rows` keep only their leaf. */
static void fold_rare_stacks(struct profile *profile, size_t max_rows)
{
    uint32_t count = profile_sample_count(profile);
    size_t counted = profile_default_index(profile);
    AUTO_FREE int64_t *weights = xcalloc(count, sizeof(*weights));
    AUTO_FREE struct profile_sample *samples = xcalloc(count, sizeof(*samples));
    uint32_t marker = profile_add_location(profile, 0, 0, FRAME_MARKER);

    profile_set_name(profile, marker, FRAME_NAME_RARE);
    for (uint32_t i = 0; i < count; i++)
        weights[i] = profile_values(profile, i)[counted];
    qsort(weights, count, sizeof(*weights), heavier_first);
    for (uint32_t i = 0; i < count; i++) {
        samples[i] = profile_sample(profile, i);

        struct profile_stack stack = profile_stack(profile, samples[i].stack);

        if (stack.len > 1 && profile_values(profile, i)[counted] <= weights[max_rows])
            samples[i].stack =
                profile_add_stack(profile, (uint32_t[]){stack.locations[0], marker}, 2);
    }
    replace_samples(profile, samples);
    viewer_add_warning(
        profile,
        "The range is large, so the callers of its lightest stacks are shown as " FRAME_NAME_RARE
        ". A shorter range has them.");
}

static struct profile *take_sum(struct condenser *condenser)
{
    struct profile *sum = profile_merger_take(condenser->merger);

    if (!condenser->drops_ids && profile_sample_count(sum) > condenser->max_rows) {
        condenser->drops_ids = true;
        drop_ids(sum);
        viewer_add_warning(
            sum,
            "The range is large, so its samples have no pid or tid. A shorter range has them.");
    }
    return sum;
}

static struct error *add_filtered(struct condenser *condenser, struct profile *segment)
{
    if (condenser->drops_ids)
        drop_ids(segment);
    TRY(profile_merger_add(condenser->merger, segment));
    condenser->rows += profile_sample_count(segment);
    if (condenser->drops_ids || condenser->rows <= 2 * condenser->max_rows)
        return NULL;

    /* Segments share most of their rows, so only the sum itself can tell its size. */
    AUTO_PROFILE struct profile *sum = take_sum(condenser);

    condenser->rows = profile_sample_count(sum);
    return profile_merger_add(condenser->merger, sum);
}

static struct error *add_segment(void *context, struct profile *segment)
{
    struct condenser *condenser = context;

    VEC_FOR_EACH(location, &segment->locations)
        location->address = 0;
    if (!condenser->filtered)
        return add_filtered(condenser, segment);
    TRY(profile_merger_add(condenser->filtered, segment));

    AUTO_PROFILE struct profile *kept = profile_merger_take(condenser->filtered);

    return add_filtered(condenser, kept);
}

static void condenser_free(struct condenser *condenser)
{
    profile_merger_free(condenser->filtered);
    profile_merger_free(condenser->merger);
}

struct error *history_read_condensed(const char *folder, const struct store_query *query,
                                     size_t max_rows, struct profile **out)
{
    AUTO(remarks_free) struct remarks remarks = {0};
    AUTO(condenser_free)
    struct condenser condenser = {
        .filtered = query->filter ? profile_merger_new(query->filter) : NULL,
        .merger = profile_merger_new(NULL),
        .max_rows = max_rows,
    };

    TRY(store_visit_segments(folder, query, &(struct notice_sink){keep_warning, &remarks},
                             add_segment, &condenser));
    *out = take_sum(&condenser);
    if (profile_sample_count(*out) > max_rows)
        fold_rare_stacks(*out, max_rows);
    add_remarks(*out, &remarks);
    return check_reading(out);
}

static void add_mode(json_t *modes, const struct profile *types)
{
    json_t *names = json_array();

    VEC_FOR_EACH(type, &types->sample_types)
        json_array_append_new(names, json_string(profile_string(types, type->type)));
    for (size_t i = 0; i < json_array_size(modes); i++) {
        if (json_equal(json_array_get(modes, i), names)) {
            json_decref(names);
            return;
        }
    }
    json_array_append_new(modes, names);
}

static struct error *add_modes(void *modes, struct profile *types)
{
    for (size_t i = 0; i < streams_count(types); i++) {
        AUTO_STREAM_VIEW struct profile *view = stream_view_new(types, i);

        add_mode(modes, view);
    }
    return NULL;
}

struct error *history_read_modes(const char *folder, const struct store_query *query, json_t **out)
{
    json_t *modes = json_array();
    struct error *error = store_visit_types(folder, query, add_modes, modes);

    if (error)
        json_decref(modes);
    else
        *out = modes;
    return error;
}

int history_refuse(struct error *error)
{
    return job_refuse(error->errnum == ENODATA ? JOB_NOT_FOUND : JOB_ERROR, error);
}
