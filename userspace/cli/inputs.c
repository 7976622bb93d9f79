#include "cli/inputs.h"

#include "base/memory.h"
#include "format/input.h"
#include "profile/merge.h"

static void merger_release(struct profile_merger **merger)
{
    profile_merger_free(*merger);
}

static struct error *read_one(const char *path, struct profile **out)
{
    return input_read(path, out);
}

static struct error *read_merged(const char *const *paths, size_t count,
                                 const struct profile_filter *filter, struct profile **out)
{
    AUTO(merger_release) struct profile_merger *merger = profile_merger_new(filter);

    for (size_t i = 0; i < count; i++) {
        AUTO_PROFILE struct profile *profile = NULL;

        TRY(read_one(paths[i], &profile));
        TRY_CONTEXT(profile_merger_add(merger, profile), "%s", input_name(paths[i]));
    }
    *out = profile_merger_take(merger);
    return NULL;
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
    *out = TAKE(profile);
    return NULL;
}
