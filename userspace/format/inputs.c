#include "format/inputs.h"

#include "format/input.h"
#include "profile/probes.h"
#include "profile/sum.h"
#include "profile/values.h"

static struct error *read_one(const char *path, const struct notice_sink *notices,
                              struct profile **out)
{
    TRY(input_read(path, out));
    if ((*out)->caveat)
        notice(notices, NOTICE_WARNING, "%s: %s", input_name(path),
               profile_string(*out, (*out)->caveat));
    return NULL;
}

static struct error *add_input(struct profile_sum *sum, const char *path, bool is_alone,
                               const struct notice_sink *notices)
{
    AUTO_PROFILE struct profile *profile = NULL;

    TRY(read_one(path, notices, &profile));
    if (!profile_sample_count(profile)) {
        if (!is_alone)
            notice(notices, NOTICE_WARNING, "%s has no samples", input_name(path));
        return NULL;
    }
    return profile_sum_add(sum, input_name(path), profile);
}

static struct error *read_merged(const char *const *paths, size_t count,
                                 const struct profile_filter *filter,
                                 const struct notice_sink *notices, struct profile **out)
{
    AUTO(profile_sum_free)
    struct profile_sum sum = {.merger = profile_merger_new(filter), .has_several_files = count > 1};

    for (size_t i = 0; i < count; i++)
        TRY(add_input(&sum, paths[i], count == 1, notices));
    profile_sum_take(&sum, notices, out);
    return NULL;
}

static void warn_of_overflow(const struct profile *profile, const struct notice_sink *notices)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (profile_value_magnitude(profile, i) == INT64_MAX)
            notice(notices, NOTICE_WARNING,
                   "the sum of %.100s reaches the limit of 2^63-1 and stops there, so totals "
                   "and shares are wrong",
                   profile_string(profile, profile->sample_types.items[i].type));
    }
}

struct error *inputs_read(const char *const *paths, size_t count,
                          const struct profile_filter *filter, const struct notice_sink *notices,
                          struct profile **out)
{
    AUTO_PROFILE struct profile *profile = NULL;

    if (count == 1 && !filter)
        TRY(read_one(paths[0], notices, &profile));
    else
        TRY(read_merged(paths, count, filter, notices, &profile));
    if (!profile_sample_count(profile)) {
        return error_new("%s has no samples%s", count == 1 ? input_name(paths[0]) : "the input",
                         filter ? " that match the filters" : "");
    }
    probes_label_by_leaf(profile, true);
    warn_of_overflow(profile, notices);
    *out = TAKE(profile);
    return NULL;
}
