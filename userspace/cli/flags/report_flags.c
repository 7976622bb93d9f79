#include "cli/flags/report_flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LISTED_LABELS_MAX 16

struct error *percent_parse(const char *text, double max, double *out)
{
    char *end;

    *out = strtod(text, &end);
    if (end == text || end[*end == '%'] || !isfinite(*out) || *out < 0)
        return error_new("expected a percentage such as 0.5");
    return *out > max ? error_new("expected at most %g", max) : NULL;
}

struct error *count_parse(const char *text, uint32_t *out)
{
    char *end;
    unsigned long long count = strtoull(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || count > UINT32_MAX)
        return error_new("expected a whole number, or 0 for all");
    *out = (uint32_t)count;
    return NULL;
}

static bool find_order(const char *word, enum table_order *out)
{
    static const struct {
        const char *word;
        enum table_order order;
    } orders[] = {
        {"self", TABLE_BY_SELF},
        {"overhead", TABLE_BY_SELF},
        {"total", TABLE_BY_TOTAL},
        {"overhead_children", TABLE_BY_TOTAL},
    };

    for (size_t i = 0; i < ARRAY_LEN(orders); i++) {
        if (!strcmp(word, orders[i].word)) {
            *out = orders[i].order;
            return true;
        }
    }
    return false;
}

/* As in perf, the list may also name the order. */
static struct error *set_sort(void *settings, const struct flag *flag, const char *value)
{
    struct table_options *options = settings;
    AUTO_FREE char *words = xstrdup(value);
    AUTO_FREE char *keys = xcalloc(strlen(value) + 2, 1);
    char *end = keys;

    (void)flag;
    for (char *rest = words, *word; (word = strsep(&rest, ","));) {
        if (find_order(word, &options->order))
            options->has_order = true;
        else
            end = stpcpy(stpcpy(end, ","), word);
    }
    return *keys ? table_keys_parse(keys + 1, &options->keys) : NULL;
}

static struct error *set_order(void *settings, const struct flag *flag, const char *value)
{
    struct table_options *options = settings;

    (void)flag;
    if (!strcmp(value, "name"))
        options->order = TABLE_BY_NAME;
    else if (find_order(value, &options->order))
        options->has_order = true;
    else
        return error_new("expected self, total or name");
    return NULL;
}

static struct error *set_threshold(void *settings, const struct flag *flag, const char *value)
{
    struct table_options *options = settings;

    (void)flag;
    options->has_min_percent = true;
    return percent_parse(value, 100, &options->min_percent);
}

static struct error *set_limit(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return count_parse(value, &((struct table_options *)settings)->max_rows);
}

static const struct flag flags[] = {
    {"sort", 's', "KEYS", "rows by comm, pid, thread, dso, symbol, file, line or a label",
     .set = set_sort, .hint = {VALUE_LIST, "comm pid thread dso symbol file line"}},
    {"order", 0, "BY", "self (the default), total or name", .set = set_order,
     .hint.choices = "self total name"},
    {"threshold", 0, "PERCENT", "hide what is smaller", .set = set_threshold},
    {"limit", 'n', "ROWS", "show at most so many rows", .set = set_limit},
    {"json", 0, NULL, "print JSON", FLAG_SWITCH(struct table_options, is_json)},
};

const struct flag_group table_flags = {"Table", flags, ARRAY_LEN(flags), NULL};

void table_options_add_default(struct table_options *options)
{
    if (!options->keys.len)
        options->keys = (struct table_keys){.items = {{TABLE_KEY_SYMBOL, "symbol"}}, .len = 1};
}

static char *list_keys(const struct profile *profile)
{
    AUTO(intern_free) struct intern seen = {0};
    char *list = xstrdup("dso, symbol, file, line");

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_labels labels = profile_labels(profile, profile_sample(profile, i).labels);

        for (size_t j = 0; j < labels.len && intern_count(&seen) < LISTED_LABELS_MAX; j++) {
            uint32_t key = labels.items[j].key, count = intern_count(&seen);

            if (intern_add(&seen, &key, sizeof(key)) != count)
                continue;

            AUTO_FREE char *before = list;

            list = xasprintf("%s, %.40s", before, profile_string(profile, key));
        }
    }
    return list;
}

struct error *table_options_check_keys(const struct table_options *options,
                                       const struct profile *const *profiles, size_t count)
{
    for (size_t i = 0; i < options->keys.len; i++) {
        const struct table_key *key = &options->keys.items[i];
        bool is_there = false;

        for (size_t j = 0; j < count; j++)
            is_there |= table_key_is_in(key, profiles[j]);
        if (is_there)
            continue;

        AUTO_FREE char *known = list_keys(profiles[0]);

        return error_new("--sort %s: no sample has this label; the keys here are %s", key->name,
                         known);
    }
    return NULL;
}
