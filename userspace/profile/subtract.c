#include "profile/subtract.h"

#include <math.h>

#include "profile/merge.h"
#include "profile/relabel.h"
#include "profile/sample_types.h"
#include "profile/values.h"

static void merger_release(struct profile_merger **merger)
{
    profile_merger_free(*merger);
}

static struct error *copy_with_types(const struct profile *profile, const struct profile *types,
                                     struct profile **out)
{
    AUTO(merger_release) struct profile_merger *merger = profile_merger_new(NULL);

    TRY(profile_merger_add(merger, profile));
    *out = profile_merger_take(merger);
    VEC_FREE(&(*out)->moments);
    sample_types_keep(*out, types);
    return NULL;
}

/* What rounding takes from one sample goes to the next, so the total is scaled exactly. */
static void scale_values(struct profile *profile, size_t index, long double factor)
{
    long double carried = 0;

    for (size_t at = index; at < profile->values.len; at += profile->sample_types.len) {
        long double exact = (long double)profile->values.items[at] * factor + carried;
        long double rounded = fmaxl(-INT64_MAX, fminl(roundl(exact), INT64_MAX));

        profile->values.items[at] = (int64_t)rounded;
        carried = exact - rounded;
    }
}

struct error *profile_subtract(const struct profile *profile, const struct profile *base,
                               bool is_raw, struct profile **out)
{
    const struct profile *types = sample_types_include(base, profile) ? profile : base;
    AUTO(merger_release) struct profile_merger *merger = profile_merger_new(NULL);
    AUTO_PROFILE struct profile *after = NULL;
    AUTO_PROFILE struct profile *before = NULL;
    AUTO(pairs_free) struct pairs mark = {0};

    if (!sample_types_include(profile, types)) {
        AUTO_FREE char *ours = sample_types_text(profile);
        AUTO_FREE char *theirs = sample_types_text(base);

        return error_new("one profile measures %s, but the other %s", theirs, ours);
    }
    TRY(copy_with_types(profile, types, &after));
    TRY(copy_with_types(base, types, &before));
    for (size_t i = 0; i < types->sample_types.len; i++) {
        long double from = (long double)profile_value_total(before, i);
        long double to = (long double)profile_value_total(after, i);

        scale_values(before, i, is_raw || from == 0 ? -1 : -to / from);
    }
    pairs_set(&mark, "pprof::base", "true");
    profile_label_all(before, &mark);
    TRY(profile_merger_add(merger, after));
    TRY(profile_merger_add_beside(merger, before));
    *out = profile_merger_take(merger);
    return NULL;
}
