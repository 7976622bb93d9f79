#include "profile/sum.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "profile/probes.h"
#include "profile/relabel.h"
#include "profile/sample_types.h"
#include "profile/values.h"

/* A file of a series starts where the one before it ends, but for the jitter of two clocks. */
#define SERIES_JITTER_NS 1e6

void profile_sum_free(struct profile_sum *sum)
{
    profile_merger_free(sum->merger);
    profile_free(sum->widest);
    profile_free(sum->common);
    free(sum->mode);
}

static bool has_only_counts(const struct profile *profile)
{
    return profile->sample_types.len == 1 &&
           !strcmp(profile_string(profile, profile->sample_types.items[0].type), "samples");
}

static void drop_type(struct profile *profile, const char *name)
{
    AUTO_PROFILE struct profile *others = profile_new();

    VEC_FOR_EACH(type, &profile->sample_types) {
        if (strcmp(profile_string(profile, type->type), name) != 0)
            profile_add_sample_type(others, profile_string(profile, type->type),
                                    profile_string(profile, type->unit));
    }
    if (others->sample_types.len)
        sample_types_keep(profile, others);
}

/* Some profilers write only counts and their period. Counts of two rates add up only as time. */
static void spell_out_time(struct profile_sum *sum, struct profile *profile)
{
    if (has_only_counts(profile) && profile->period > 0 &&
        !strcmp(profile_string(profile, profile->period_type.type), "cpu"))
        sample_types_derive(profile, profile->period_type, 0, profile->period);
    else
        sum->has_given_time |= !has_only_counts(profile);
}

/* Notes what one of the profile's samples is. Returns false if that differs from an earlier one's.
 */
static bool agree_on_mode(struct profile_sum *sum, const struct profile *profile)
{
    const char *mode = profile_string(profile, profile->period_type.type);

    if (!*mode || !strcmp(mode, "samples"))
        return true;
    sum->mode = sum->mode ?: xstrdup(mode);
    sum->has_several_modes |= strcmp(sum->mode, mode) != 0;
    return !sum->has_several_modes;
}

/* Counts alone add up only if each of them stands for as much, of the same thing. */
static struct error *check_counts(struct profile_sum *sum, const struct profile *profile)
{
    size_t shown = profile_default_index(profile);
    const char *type = profile_string(profile, profile->sample_types.items[shown].type);
    int64_t tick_ns = profile_tick_ns(profile);

    if (strcmp(type, "samples") != 0 && !profile_has_mixed_rates(profile))
        return error_new("one file has only counts of samples, and another measures %s", type);
    if (profile_has_mixed_rates(profile) || (tick_ns && sum->tick_ns && tick_ns != sum->tick_ns))
        return error_new("one file has only counts of samples, and the others were sampled at "
                         "different rates: add those up without it");
    sum->tick_ns = tick_ns ?: sum->tick_ns;
    return NULL;
}

/* A format such as folded stacks holds only some of what pprof does of the same measurement. So
 * one input's types may be among another's; two that each have a type of their own are refused. */
static struct error *agree_on_types(struct profile_sum *sum, const char *name,
                                    struct profile *profile)
{
    bool is_same_mode = agree_on_mode(sum, profile);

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

        return error_new("%s: it measures %s, but the files before it measure %s", name, theirs,
                         ours);
    }
    if (!is_same_mode && (has_only_counts(profile) || has_only_counts(sum->common)))
        return error_new("%s: its samples count %s, but those before it count %s", name,
                         profile_string(profile, profile->period_type.type), sum->mode);
    if (is_wider) {
        profile_free(sum->widest);
        sum->widest = sample_types_copy(profile);
    }
    if (is_narrower) {
        AUTO_PROFILE struct profile *so_far = profile_merger_take(sum->merger);

        if (has_only_counts(profile))
            TRY_CONTEXT(check_counts(sum, so_far), "%s", name);
        sample_types_keep(sum->common, profile);
        sample_types_keep(so_far, sum->common);
        TRY(profile_merger_add(sum->merger, so_far));
    }
    if (has_only_counts(sum->common))
        TRY_CONTEXT(check_counts(sum, profile), "%s", name);
    sample_types_keep(profile, sum->common);
    return NULL;
}

/* Threads of two recordings may have the same IDs and names, and only this keeps them apart. */
static void label_recording(struct profile_sum *sum, const char *name, struct profile *profile)
{
    AUTO(pairs_free) struct pairs labels = {0};
    double gap_ns = fabs((double)profile->time_ns - (double)sum->recording_end_ns);

    if (!sum->recording || !profile->time_ns || gap_ns > SERIES_JITTER_NS)
        sum->recording = name;
    sum->recording_end_ns = profile_value_add(profile->time_ns, profile->duration_ns);
    pairs_set(&labels, SUM_RECORDING_LABEL, sum->recording);
    profile_label_all(profile, &labels);
}

struct error *profile_sum_add(struct profile_sum *sum, const char *name, struct profile *profile)
{
    *(profile->moments.len ? &sum->timed : &sum->untimed) = name;
    if (sum->has_several_files && profile->moments.len)
        label_recording(sum, name, profile);
    spell_out_time(sum, profile);
    probes_label_by_leaf(profile, false);
    TRY(agree_on_types(sum, name, profile));
    TRY_CONTEXT(profile_merger_add_beside(sum->merger, profile), "%s", name);
    return NULL;
}

void profile_sum_take(struct profile_sum *sum, const struct notice_sink *notices,
                      struct profile **out)
{
    *out = profile_merger_take(sum->merger);
    if (sum->has_several_modes && !has_only_counts(*out))
        drop_type(*out, "samples");
    if (!sum->has_given_time && !profile_has_mixed_rates(*out))
        drop_type(*out, "cpu");
    if (sum->has_given_time && !sample_types_include(*out, sum->widest)) {
        AUTO_FREE char *kept = sample_types_text(*out);
        AUTO_FREE char *all = sample_types_text(sum->widest);

        notice(notices, NOTICE_WARNING, "of %s, only %s is in every file, so the sum has only that",
               all, kept);
    }
    if (sum->timed && sum->untimed) {
        notice(notices, NOTICE_WARNING, "%s has a timeline but %s has none, so the sum has none",
               sum->timed, sum->untimed);
        VEC_FREE(&(*out)->moments);
    }
}
