#include "cli/inputs.h"

#include "base/memory.h"
#include "cli/console.h"
#include "format/input.h"
#include "profile/merge.h"
#include "profile/sample_types.h"
#include "profile/values.h"

struct sum {
    struct profile_merger *merger;
    struct profile *widest, *common; /* each holds only sample types */
    const char *timed, *untimed;     /* an input with a timeline, and one without */
};

static void sum_free(struct sum *sum)
{
    profile_merger_free(sum->merger);
    profile_free(sum->widest);
    profile_free(sum->common);
}

static struct error *read_one(const char *path, struct profile **out)
{
    TRY(input_read(path, out));
    if ((*out)->caveat)
        console_warn(&(struct console){0}, "%s: %s", input_name(path),
                     profile_string(*out, (*out)->caveat));
    return NULL;
}

/* A format such as folded stacks holds only some of what pprof does of the same measurement. So
 * one input's types may be among another's; two that each have a type of their own are refused. */
static struct error *agree_on_types(struct sum *sum, const char *path, struct profile *profile)
{
    if (!sum->widest) {
        sum->widest = sample_types_copy(profile);
        sum->common = sample_types_copy(profile);
        return NULL;
    }

    bool is_wider = sample_types_include(profile, sum->widest);
    bool is_narrower = !sample_types_include(profile, sum->common);

    if ((!is_wider && !sample_types_include(sum->widest, profile)) ||
        (is_narrower && !sample_types_include(sum->common, profile))) {
        AUTO_FREE char *theirs = sample_types_text(profile);
        AUTO_FREE char *ours = sample_types_text(sum->widest);

        return error_new("%s: it measures %s, but the files before it measure %s", input_name(path),
                         theirs, ours);
    }
    if (is_wider) {
        profile_free(sum->widest);
        sum->widest = sample_types_copy(profile);
    }
    if (is_narrower) {
        AUTO_PROFILE struct profile *so_far = profile_merger_take(sum->merger);

        sample_types_keep(sum->common, profile);
        sample_types_keep(so_far, sum->common);
        TRY(profile_merger_add(sum->merger, so_far));
    }
    sample_types_keep(profile, sum->common);
    return NULL;
}

static struct error *add_input(struct sum *sum, const char *path, bool is_alone)
{
    AUTO_PROFILE struct profile *profile = NULL;

    TRY(read_one(path, &profile));
    if (!profile_sample_count(profile)) {
        if (!is_alone)
            console_warn(&(struct console){0}, "%s has no samples", input_name(path));
        return NULL;
    }
    *(profile->moments.len ? &sum->timed : &sum->untimed) = input_name(path);
    TRY(agree_on_types(sum, path, profile));
    TRY_CONTEXT(profile_merger_add(sum->merger, profile), "%s", input_name(path));
    return NULL;
}

static struct error *read_merged(const char *const *paths, size_t count,
                                 const struct profile_filter *filter, struct profile **out)
{
    AUTO(sum_free) struct sum sum = {.merger = profile_merger_new(filter)};
    struct console console = {0};

    for (size_t i = 0; i < count; i++)
        TRY(add_input(&sum, paths[i], count == 1));
    *out = profile_merger_take(sum.merger);
    if (sum.widest && !sample_types_include(sum.common, sum.widest)) {
        AUTO_FREE char *kept = sample_types_text(sum.common);
        AUTO_FREE char *all = sample_types_text(sum.widest);

        console_warn(&console, "of %s, only %s is in every file, so the sum has only that", all,
                     kept);
    }
    if (sum.timed && sum.untimed) {
        console_warn(&console, "%s has a timeline but %s has none, so the sum has none", sum.timed,
                     sum.untimed);
        VEC_FREE(&(*out)->moments);
    }
    return NULL;
}

static void warn_of_overflow(const struct profile *profile)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (profile_value_magnitude(profile, i) == INT64_MAX)
            console_warn(&(struct console){0},
                         "the sum of %.100s reaches the limit of 2^63-1 and stops there, so totals "
                         "and shares are wrong",
                         profile_string(profile, profile->sample_types.items[i].type));
    }
}

struct error *inputs_read(const char *const *paths, size_t count,
                          const struct profile_filter *filter, struct profile **out)
{
    AUTO_PROFILE struct profile *profile = NULL;

    if (count == 1 && !filter)
        TRY(read_one(paths[0], &profile));
    else
        TRY(read_merged(paths, count, filter, &profile));
    if (!profile_sample_count(profile)) {
        return error_new("%s has no samples%s", count == 1 ? input_name(paths[0]) : "the input",
                         filter ? " that match the filters" : "");
    }
    warn_of_overflow(profile);
    *out = TAKE(profile);
    return NULL;
}
