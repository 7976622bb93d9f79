#include "profile/probes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "profile/frames.h"
#include "profile/relabel.h"

void probes_label(struct profile *profile, const char *text, uint32_t argument)
{
    AUTO(pairs_free) struct pairs labels = {0};
    char position[16];

    if (!text)
        return;
    snprintf(position, sizeof(position), "%" PRIu32, argument);
    pairs_set(&labels, PROBE_LABEL, text);
    if (argument > 1)
        pairs_set(&labels, PROBE_POSITION_LABEL, position);
    profile_label_all(profile, &labels);
}

/* NULL for lost hits. Caller frees. */
static char *probe_at_leaf(const struct profile *profile, struct profile_stack stack)
{
    const struct profile_location *leaf =
        stack.len ? &profile->locations.items[stack.locations[0]] : NULL;

    if (!leaf || !leaf->line_count || leaf->kind == FRAME_MARKER)
        return NULL;

    uint32_t function = profile->lines.items[leaf->first_line + leaf->line_count - 1].function;
    uint32_t path = profile->mappings.items[leaf->mapping].path;

    return xasprintf("%s:%s", leaf->kind == FRAME_KERNEL ? "kernel" : frames_text(profile, path),
                     frames_text(profile, profile_function(profile, function)->name));
}

static bool is_of_probes(const struct profile *profile)
{
    return profile->sample_types.len && profile->period == 1 &&
           profile->period_type.type == profile->sample_types.items[0].type &&
           !strcmp(profile_string(profile, profile->period_type.type), PROBE_HITS_TYPE);
}

void probes_label_by_leaf(struct profile *profile, bool is_whole)
{
    if (!is_of_probes(profile))
        return;

    uint32_t count = profile_sample_count(profile);
    AUTO(intern_free) struct intern probes = {0};
    AUTO_FREE const char **texts = (const char **)xcalloc(count + 1, sizeof(*texts));

    for (uint32_t i = 0; i < count; i++) {
        struct profile_sample sample = profile_sample(profile, i);

        if (profile_find_label(profile, sample.labels, PROBE_LABEL))
            continue;

        AUTO_FREE char *text = probe_at_leaf(profile, profile_stack(profile, sample.stack));

        if (text) {
            uint32_t number = intern_add(&probes, text, strlen(text) + 1);

            texts[i] = (const char *)intern_get(&probes, number).data;
        }
    }
    if (intern_count(&probes) > 1)
        profile_label_each(profile, PROBE_LABEL, texts);
    else if (intern_count(&probes) && !is_whole)
        probes_label(profile, (const char *)intern_get(&probes, 0).data, 0);
}
