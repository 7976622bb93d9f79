#include "profile/filter.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/id_list.h"
#include "base/pairs.h"
#include "base/pattern.h"
#include "profile/profile.h"

#define MAX_TERMS 64

struct patterns {
    struct pattern **items;
    size_t len;
    size_t capacity;
};

struct profile_filter {
    struct patterns focus;
    struct patterns ignore;
    struct patterns comm;
    struct id_list pids;
    struct pairs labels; /* a key may repeat */
    size_t term_count;
};

struct profile_filter *profile_filter_new(void)
{
    return xcalloc(1, sizeof(struct profile_filter));
}

static void patterns_free(struct patterns *patterns)
{
    for (size_t i = 0; i < patterns->len; i++)
        pattern_free(patterns->items[i]);
    free(patterns->items);
}

void profile_filter_free(struct profile_filter *filter)
{
    if (!filter)
        return;
    patterns_free(&filter->focus);
    patterns_free(&filter->ignore);
    patterns_free(&filter->comm);
    VEC_FREE(&filter->pids);
    pairs_free(&filter->labels);
    free(filter);
}

static struct error *patterns_add(struct patterns *patterns, const char *text)
{
    struct pattern *pattern = NULL;

    TRY(pattern_compile(text, &pattern));
    VEC_PUSH(patterns, pattern);
    return NULL;
}

static bool patterns_match(const struct patterns *patterns, const char *text)
{
    for (size_t i = 0; i < patterns->len; i++) {
        if (pattern_matches(patterns->items[i], text))
            return true;
    }
    return false;
}

struct error *profile_filter_add(struct profile_filter *filter, const char *name, const char *value)
{
    if (++filter->term_count > MAX_TERMS)
        return error_new("more than %d filters", MAX_TERMS);
    if (!strcmp(name, "focus"))
        return patterns_add(&filter->focus, value);
    if (!strcmp(name, "ignore"))
        return patterns_add(&filter->ignore, value);
    if (!strcmp(name, "comm"))
        return patterns_add(&filter->comm, value);
    if (!strcmp(name, "pid"))
        return id_list_parse(value, INT32_MAX, &filter->pids);
    if (strcmp(name, "label"))
        return error_new("no such filter: there are focus, ignore, comm, pid and label");

    const char *equals = strchr(value, '=');

    if (!equals || equals == value)
        return error_new("expected KEY=VALUE");
    VEC_PUSH(&filter->labels,
             {xasprintf("%.*s", (int)(equals - value), value), xstrdup(equals + 1)});
    return NULL;
}

/* A label that is missing has the empty value. */
static bool has_wanted_value(const struct pairs *wanted, const char *key,
                             const struct profile *profile, uint32_t labels)
{
    const struct profile_label *label = profile_find_label(profile, labels, key);
    char number[24] = "";

    if (label && !label->text)
        snprintf(number, sizeof(number), "%" PRId64, label->number);

    const char *value = label && label->text ? profile_string(profile, label->text) : number;

    VEC_FOR_EACH(pair, wanted) {
        if (!strcmp(pair->key, key) && !strcmp(pair->value, value))
            return true;
    }
    return false;
}

bool profile_filter_keeps_labels(const struct profile_filter *filter, const struct profile *profile,
                                 uint32_t labels)
{
    if (!filter)
        return true;
    if (filter->comm.len) {
        const struct profile_label *comm = profile_find_label(profile, labels, "comm");

        if (!comm || !patterns_match(&filter->comm, profile_string(profile, comm->text)))
            return false;
    }
    if (filter->pids.len) {
        const struct profile_label *pid = profile_find_label(profile, labels, "pid");

        if (!pid || pid->text || (uint64_t)pid->number > INT32_MAX ||
            !id_list_has(&filter->pids, (uint32_t)pid->number))
            return false;
    }
    VEC_FOR_EACH(pair, &filter->labels) {
        if (!has_wanted_value(&filter->labels, pair->key, profile, labels))
            return false;
    }
    return true;
}

unsigned profile_filter_mark_name(const struct profile_filter *filter, const char *function_name)
{
    if (!filter)
        return 0;
    return (patterns_match(&filter->focus, function_name) ? FILTER_FOCUSED : 0) |
           (patterns_match(&filter->ignore, function_name) ? FILTER_IGNORED : 0);
}

bool profile_filter_keeps_marks(const struct profile_filter *filter, unsigned marks)
{
    return !filter || (!(marks & FILTER_IGNORED) && (!filter->focus.len || marks & FILTER_FOCUSED));
}

struct error *profile_filter_check(const struct profile_filter *filter)
{
    if (!filter)
        return NULL;

    const struct patterns *all[] = {&filter->focus, &filter->ignore, &filter->comm};

    for (size_t i = 0; i < ARRAY_LEN(all); i++) {
        VEC_FOR_EACH(pattern, all[i])
            TRY(pattern_check(*pattern));
    }
    return NULL;
}
