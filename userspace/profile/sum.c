#include "profile/sum.h"

#include "base/memory.h"
#include "profile/sample_types.h"

void profile_sum_free(struct profile_sum *sum)
{
    profile_merger_free(sum->merger);
    profile_free(sum->widest);
    profile_free(sum->common);
}

/* A format such as folded stacks holds only some of what pprof does of the same measurement. So
 * one input's types may be among another's; two that each have a type of their own are refused. */
static struct error *agree_on_types(struct profile_sum *sum, const char *name,
                                    struct profile *profile)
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

        return error_new("%s: it measures %s, but the files before it measure %s", name, theirs,
                         ours);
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

struct error *profile_sum_add(struct profile_sum *sum, const char *name, struct profile *profile)
{
    *(profile->moments.len ? &sum->timed : &sum->untimed) = name;
    TRY(agree_on_types(sum, name, profile));
    TRY_CONTEXT(profile_merger_add(sum->merger, profile), "%s", name);
    return NULL;
}

void profile_sum_take(struct profile_sum *sum, const struct notice_sink *notices,
                      struct profile **out)
{
    *out = profile_merger_take(sum->merger);
    if (sum->widest && !sample_types_include(sum->common, sum->widest)) {
        AUTO_FREE char *kept = sample_types_text(sum->common);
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
