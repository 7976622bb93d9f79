#include "format/perf_events.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "format/text/perf_script.h"

#define EVENTS_TO_LIST 4
#define LOSS_PREFIX "perf lost "

static bool is_clock(const char *event)
{
    AUTO_FREE char *name = xasprintf("%.*s", (int)strcspn(event, ":/"), event);

    return !strcmp(name, "cpu-clock") || !strcmp(name, "task-clock");
}

bool perf_events_add_types(const struct perf_events *events, struct profile *profile)
{
    size_t count = events->list.len;

    if (!count || count > PERF_EVENTS_MAX_TYPES) {
        profile_add_sample_type(profile, "samples", "count");
        if (events->has_weights)
            profile_add_sample_type(profile, PERF_SCRIPT_PERIODS, "count");
        if (count)
            profile->default_sample_type = profile->sample_types.items[0].type;
        return false;
    }
    VEC_FOR_EACH(tally, &events->list) {
        const char *event = profile_string(profile, tally->name);
        bool is_time = is_clock(event) || !strcmp(event, "wall") || !strcmp(event, "off_cpu");

        if (count == 1) {
            profile_add_sample_type(profile, "samples", "count");
            if (!strcmp(event, "samples") || ((is_time || !*event) && events->lacks_period))
                return false;
            event = *event ? event : PERF_SCRIPT_PERIODS;
        }
        profile_add_sample_type(profile, count == 1 && is_clock(event) ? "cpu" : event,
                                is_time && !events->lacks_period ? "nanoseconds" : "count");
    }
    profile->period_type = profile->sample_types.items[count == 1];
    profile->default_sample_type = profile->period_type.type;
    return count > 1;
}

/* A report shows one sample type, so it would look whole without the others. */
static char *tell_of_others(const struct perf_events *events, const struct profile *profile)
{
    const struct perf_event_tally *tallies = events->list.items;
    size_t count = events->list.len;
    uint64_t total = 0;
    AUTO_FREE char *others = xstrdup("");

    if (count > PERF_EVENTS_MAX_TYPES)
        return xasprintf("the samples of its %zu events are counted together: "
                         "`report --sort event` lists them, and --label event=NAME keeps one",
                         count);
    VEC_FOR_EACH(tally, &events->list)
        total += tally->sample_count;
    for (size_t i = 1; i < MIN(count, 1 + EVENTS_TO_LIST); i++) {
        AUTO_FREE char *before = others;

        others = xasprintf("%s%s%.100s (%" PRIu64 ")", before, *before ? ", " : "",
                           profile_string(profile, tallies[i].name), tallies[i].sample_count);
    }
    return xasprintf("it has %zu events, and the default, %.100s, leaves out %" PRIu64
                     " of its %" PRIu64 " samples: --sample-type picks %s%s",
                     count, profile_string(profile, tallies[0].name),
                     total - tallies[0].sample_count, total, others,
                     count > 1 + EVENTS_TO_LIST ? " or another" : "");
}

char *perf_events_caveat(const struct perf_events *events, struct profile *profile)
{
    AUTO_FREE char *others = events->list.len > 1 ? tell_of_others(events, profile) : xstrdup("");

    if (!events->lost_count)
        return TAKE(others);

    AUTO_FREE char *loss =
        xasprintf(LOSS_PREFIX "%" PRIu64 " records while it recorded", events->lost_count);

    VEC_PUSH(&profile->comments, profile_add_string(profile, loss));
    return xasprintf("%s%s%s", loss, *others ? "; " : "", others);
}

bool perf_events_were_lost(const struct profile *profile)
{
    VEC_FOR_EACH(comment, &profile->comments) {
        if (text_starts_with(profile_string(profile, *comment), LOSS_PREFIX))
            return true;
    }
    return false;
}
