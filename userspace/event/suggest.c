#include "event/suggest.h"

#include <string.h>

#include "base/nearest.h"
#include "event/generic.h"

#define MAX_SUGGESTIONS 3

struct picks {
    const char *items[MAX_SUGGESTIONS];
    size_t len;
};

static bool is_picked(const struct picks *picks, const char *name)
{
    for (size_t i = 0; i < picks->len; i++) {
        if (!strcmp(picks->items[i], name))
            return true;
    }
    return false;
}

static const char *without_group(const char *name)
{
    const char *colon = strchr(name, ':');

    return colon ? colon + 1 : name;
}

/* A slip of the keys comes before a name that only holds the word. */
static const char *pick_next(const char *word, const struct name_list *names,
                             const struct picks *picks)
{
    struct nearest search = {.word = without_group(word)};
    const char *slip = NULL;
    const char *holder = NULL;

    VEC_FOR_EACH(name, names) {
        const char *own = without_group(*name);

        if (is_picked(picks, *name))
            continue;
        nearest_offer(&search, own);
        if (search.best == own)
            slip = *name;
        if (!holder && strlen(search.word) >= 3 && strcasestr(*name, search.word))
            holder = *name;
    }
    return slip && (search.distance <= 2 || !holder) ? slip : holder;
}

struct error *event_unknown(const char *what, const char *word, const struct name_list *names,
                            const char *otherwise)
{
    AUTO_FREE char *list = NULL;
    struct picks picks = {0};
    const char *name;

    while (picks.len < MAX_SUGGESTIONS && (name = pick_next(word, names, &picks))) {
        AUTO_FREE char *before = list;

        list = xasprintf("%s%s%s", before ?: "nearest: ", before ? ", " : "", name);
        picks.items[picks.len++] = name;
    }
    return error_new("unknown %s '%s'; %s", what, word, list ?: otherwise);
}

struct error *event_unknown_name(const char *sysfs, const char *word)
{
    AUTO_NAMES struct name_list names = {0};
    AUTO_NAMES struct name_list pmus = {0};
    struct generic_event generic;

    for (size_t i = 0; generic_event_at(i, &generic); i++) {
        VEC_PUSH(&names, xstrdup(generic.name));
        if (generic.alias)
            VEC_PUSH(&names, xstrdup(generic.alias));
    }
    sysfs_list_pmus(sysfs, &pmus);
    VEC_FOR_EACH(pmu, &pmus)
        sysfs_list_pmu_events(sysfs, *pmu, &names);
    sysfs_list_tracepoints(sysfs, &names);
    return event_unknown("event", word, &names, "'cbpfprof list' shows this host's events");
}
