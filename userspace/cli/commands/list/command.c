#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "capture/sources/event/event_attr.h"
#include "capture/sources/event/event_raw.h"
#include "cli/commands.h"
#include "event/generic.h"
#include "event/open.h"

#define NAME_WIDTH 40
#define TRIAL_FREQUENCY_HZ 99

struct listing {
    const char *filter;
    const char *printed_kind;
    size_t denied_count;
};

static const char *const kinds[] = {
    [EVENT_SOFTWARE] = "software", [EVENT_HARDWARE] = "hardware",     [EVENT_CACHE] = "cache",
    [EVENT_PMU] = "pmu",           [EVENT_TRACEPOINT] = "tracepoint",
};

static bool is_wanted(const struct listing *listing, enum event_kind kind, const char *name,
                      const char *alias)
{
    const char *filter = listing->filter;

    return !strcasecmp(filter, kinds[kind]) || strcasestr(name, filter) ||
           (alias && strcasestr(alias, filter));
}

static void print_event(struct listing *listing, enum event_kind kind, const char *name,
                        const char *remark)
{
    AUTO_FREE char *safe = text_for_terminal(name);

    if (listing->printed_kind != kinds[kind])
        printf("%s%s:\n", listing->printed_kind ? "\n" : "", kinds[kind]);
    listing->printed_kind = kinds[kind];
    if (*remark)
        printf("  %-*s %s\n", NAME_WIDTH, safe, remark);
    else
        printf("  %s\n", safe);
}

/* Returns the errno of counting it. */
static int try_event(const char *name, bool *can_sample)
{
    AUTO_EVENT_SPECS struct event_specs specs = {0};
    AUTO_ERROR struct error *error = event_specs_parse(EVENT_SYSFS, name, &specs);

    if (error)
        return EINVAL;

    struct capture_config config = {.frequency_hz = TRIAL_FREQUENCY_HZ};
    struct sampled_event event = {.spec = specs.items[0]};
    int errnum = event_try_counting(&event.spec);

    *can_sample = !sampled_event_try(&event, &config, &(struct notice_sink){0});
    specs.items[0] = event.spec;
    return *can_sample ? 0 : errnum;
}

static void offer(struct listing *listing, enum event_kind kind, const char *name,
                  const char *alias)
{
    if (!is_wanted(listing, kind, name, alias))
        return;

    AUTO_FREE char *in_user = xasprintf("%s:u", name);
    bool can_sample = false;
    int errnum = try_event(name, &can_sample);
    bool is_denied = errnum == EACCES || errnum == EPERM;

    if (is_denied) {
        name = in_user;
        errnum = try_event(name, &can_sample);
    }
    if (errnum) {
        listing->denied_count += is_denied && errnum != ENOENT;
        return;
    }

    AUTO_FREE char *remark =
        xasprintf("%s%s%s%s", alias ? "or " : "", alias ?: "", alias && !can_sample ? "; " : "",
                  can_sample ? "" : "stat only");

    print_event(listing, kind, name, remark);
}

static void list_pmus(struct listing *listing)
{
    AUTO_NAMES struct name_list pmus = {0};

    sysfs_list_pmus(EVENT_SYSFS, &pmus);
    VEC_FOR_EACH(pmu, &pmus) {
        AUTO_NAMES struct name_list names = {0};

        sysfs_list_pmu_events(EVENT_SYSFS, *pmu, &names);
        if (text_starts_with(*pmu, "ibs_")) /* AMD's are events in themselves */
            VEC_PUSH(&names, xstrdup(""));
        VEC_FOR_EACH(name, &names) {
            AUTO_FREE char *full = xasprintf("%s/%s/", *pmu, *name);

            offer(listing, EVENT_PMU, full, NULL);
        }
    }
}

/* Closing a tracepoint takes tens of milliseconds, so they are not tried one by one. */
static void list_tracepoints(struct listing *listing)
{
    AUTO_NAMES struct name_list names = {0};
    bool has_tracefs = sysfs_has_tracefs(EVENT_SYSFS);
    bool can_sample;
    bool is_allowed = !try_event("cpu-clock:k", &can_sample);

    if (has_tracefs)
        sysfs_list_tracepoints(EVENT_SYSFS, &names);
    else
        raw_tracepoints_list(&names);
    VEC_FOR_EACH(name, &names) {
        if (!is_wanted(listing, EVENT_TRACEPOINT, *name, NULL))
            continue;
        if (is_allowed)
            print_event(listing, EVENT_TRACEPOINT, *name, has_tracefs ? "" : "sampling only");
        else
            listing->denied_count++;
    }
}

static struct error *list_events(void *context)
{
    struct call *call = context;
    struct console *console = &call->console;
    const char *filter = call->arguments.words.len ? call->arguments.words.items[0] : "";
    struct listing listing = {.filter = filter};
    struct generic_event generic;

    for (size_t i = 0; generic_event_at(i, &generic); i++)
        offer(&listing, generic.kind, generic.name, generic.alias);
    list_pmus(&listing);
    list_tracepoints(&listing);
    if (fflush(stdout) || ferror(stdout))
        return error_errno(errno, "cannot write the list");
    if (listing.denied_count)
        console_warn(console, "left out %zu that need root or CAP_PERFMON", listing.denied_count);
    else if (!listing.printed_kind)
        console_warn(console, "no event that this host can open matches '%s'", filter);
    return NULL;
}

static const struct flag_use list_flags[] = {{0}};

static struct error *check(void *call)
{
    const struct arguments *arguments = &((struct call *)call)->arguments;

    if (arguments->words.len > 1 || arguments->rest)
        return error_new("list takes at most one filter");
    return NULL;
}

static const struct example examples[] = {
    {"sudo cbpfprof list", "Every event that -e can name on this host"},
    {"sudo cbpfprof list fault", "Those with that in their name"},
    {"sudo cbpfprof list hardware", "One kind: software, hardware, cache, pmu or tracepoint"},
    {0},
};

const struct command list_command = {
    .name = "list",
    .summary = "List the events that this host can open.",
    .usage = "[FILTER]",
    .flags = list_flags,
    .examples = examples,
    .first_word.choices = "software hardware cache pmu tracepoint",
    .options_size = sizeof(struct call),
    .check = check,
    .run = list_events,
};
