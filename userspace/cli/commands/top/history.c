#include "cli/commands/top/history.h"

#include <string.h>

#include "base/clock.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/namesakes.h"
#include "profile/values.h"
#include "report/call_tree.h"
#include "report/table.h"

#define DECAY 0.7937 /* a period's weight halves in three periods */
#define MAX_PERIODS 16
#define MAX_BYTES (64 * MIB)

void top_rows_free(struct top_rows *rows)
{
    VEC_FREE(&rows->list);
    intern_free(&rows->keys);
    *rows = (struct top_rows){0};
}

static void add_row(struct top_rows *rows, struct top_row row, double weight)
{
    AUTO_BYTES struct bytes key = {0};
    size_t name_bytes = strlen(row.name) + 1;

    VEC_APPEND(&key, row.name, name_bytes);
    VEC_APPEND(&key, row.detail, strlen(row.detail) + 1);

    uint32_t index = intern_add(&rows->keys, key.items, key.len);
    const char *kept = (const char *)intern_get(&rows->keys, index).data;

    if (index >= rows->list.len)
        VEC_PUSH(&rows->list, {.name = kept, .detail = kept + name_bytes});
    rows->list.items[index].self += row.self * weight;
    rows->list.items[index].total += row.total * weight;
}

static void add_table(struct top_rows *rows, const struct profile *profile, enum top_kind kind)
{
    static const struct table_keys keys[] = {
        [TOP_FUNCTIONS] = {{{TABLE_KEY_SYMBOL, "symbol"}, {TABLE_KEY_DSO, "dso"}}, 2},
        [TOP_PROCESSES] = {{{TABLE_KEY_LABEL, "comm"}, {TABLE_KEY_LABEL, "pid"}}, 2},
    };
    AUTO_TABLE struct table table = {0};

    table_build(profile, &keys[kind], profile_default_index(profile), &table);
    rows->sum = (double)table.sum;
    VEC_FOR_EACH(row, &table.rows)
        add_row(
            rows,
            (struct top_row){row->cells[0], row->cells[1], (double)row->self, (double)row->total},
            1);
}

static void add_callers(struct top_rows *rows, const struct profile *profile,
                        const struct top_query *query)
{
    AUTO_CALL_TREE struct call_tree tree = {0};
    const struct call_tree_request request = {
        .direction = CALL_TREE_CALLERS,
        .value = profile_default_index(profile),
        .function = query->chain[0],
        .max_depth = (uint32_t)query->chain_len + 1,
    };
    size_t matched = 0; /* how much of the chain the path to a node follows */

    call_tree_build(profile, &request, &tree);
    rows->sum = (double)tree.sum;
    VEC_FOR_EACH(node, &tree.nodes) {
        double total = (double)node->total;

        if (node->depth > matched)
            continue;
        matched = node->depth;
        if (matched == query->chain_len)
            add_row(rows, (struct top_row){node->name, "", total, total}, 1);
        else if (!strcmp(node->name, query->chain[matched]) && ++matched == query->chain_len)
            rows->chain_sum = total;
    }
}

/* NULL where `pid` is no number, as for samples that were lost with their labels. */
static struct profile *select_process(const struct profile *profile, const char *pid)
{
    struct profile_filter *filter = profile_filter_new();
    AUTO_ERROR struct error *error = profile_filter_add(filter, "pid", pid);
    struct profile_merger *merger = profile_merger_new(filter);

    if (!error)
        error = profile_merger_add(merger, profile);

    struct profile *selected = error ? NULL : profile_merger_take(merger);

    profile_merger_free(merger);
    profile_filter_free(filter);
    return selected;
}

static void set_scale(struct top_rows *rows, const struct profile *profile)
{
    struct value_type type = profile->sample_types.items[profile_default_index(profile)];

    rows->seconds = (double)profile->duration_ns / NS_PER_SECOND;
    if (type_is_level(profile_string(profile, type.type))) {
        rows->measure = TOP_BYTES_IN_USE;
    } else if (!strcmp(profile_string(profile, type.type), "samples")) {
        rows->measure = TOP_CPU_SAMPLES;
        rows->full_rate = (double)profile->duration_ns / (double)profile->period;
    } else if (!strcmp(profile_string(profile, type.unit), "nanoseconds")) {
        rows->measure = TOP_THREAD_TIME;
        rows->full_rate = (double)profile->duration_ns;
    } else {
        rows->measure = TOP_EVENTS;
        rows->full_rate = rows->seconds;
    }
}

static void make_rows(struct top_period *period, const struct profile *renamed,
                      const struct top_query *query)
{
    AUTO_PROFILE struct profile *selected = query->pid ? select_process(renamed, query->pid) : NULL;
    const struct profile *profile = query->pid ? selected : renamed;

    top_rows_free(&period->rows);
    period->has_rows = true;
    set_scale(&period->rows, period->profile);
    if (!profile || !profile_sample_count(profile))
        return;
    if (query->kind == TOP_CALLERS)
        add_callers(&period->rows, profile, query);
    else
        add_table(&period->rows, profile, query->kind);
}

/* Rows are added up by name, so a function needs the same name in every period. */
static void update_rows(struct top_history *history, const struct top_query *query)
{
    AUTO_VEC VEC(const struct profile *) profiles = {0};
    AUTO_NAMESAKES struct namesakes renamed = {0};
    bool has_all_rows = true;

    VEC_FOR_EACH(period, &history->periods) {
        VEC_PUSH(&profiles, period->profile);
        has_all_rows &= period->has_rows;
    }
    if (has_all_rows)
        return;
    if (query->kind != TOP_PROCESSES)
        namesakes_find(profiles.items, profiles.len, NULL, 0, &renamed);
    for (size_t i = 0; i < history->periods.len; i++) {
        struct top_period *period = &history->periods.items[i];
        uint64_t digest = renamed.digests.len ? renamed.digests.items[i] : 0;

        if (!period->has_rows || digest != period->names_digest)
            make_rows(period, digest ? renamed.profiles.items[i] : period->profile, query);
        period->names_digest = digest;
    }
}

void top_history_sum(struct top_history *history, const struct top_query *query,
                     struct top_rows *out)
{
    double weight = 1;

    top_rows_free(out);
    update_rows(history, query);
    for (size_t i = history->periods.len; i--;) {
        struct top_period *period = &history->periods.items[i];

        VEC_FOR_EACH(row, &period->rows.list)
            add_row(out, *row, weight);
        out->sum += period->rows.sum * weight;
        out->chain_sum += period->rows.chain_sum * weight;
        out->seconds += period->rows.seconds * weight;
        out->full_rate += period->rows.full_rate * weight;
        out->measure = period->rows.measure;
        weight *= DECAY;
    }
}

static bool is_too_long(const struct top_history *history)
{
    size_t bytes = 0;

    VEC_FOR_EACH(period, &history->periods)
        bytes += profile_memory_bytes(period->profile);
    return history->periods.len > (bytes > MAX_BYTES ? 1 : MAX_PERIODS);
}

static void free_period(struct top_period *period)
{
    profile_free(period->profile);
    top_rows_free(&period->rows);
}

void top_history_add(struct top_history *history, struct profile *profile)
{
    if (profile_is_level(profile, profile_default_index(profile))) {
        if (!levels_are_read(profile)) {
            profile_free(profile);
            return;
        }
        top_history_free(history);
    }
    VEC_PUSH(&history->periods, {.profile = profile});
    while (is_too_long(history)) {
        struct top_period *oldest = history->periods.items;

        free_period(oldest);
        memmove(oldest, oldest + 1, --history->periods.len * sizeof(*oldest));
    }
}

void top_history_forget_rows(struct top_history *history)
{
    VEC_FOR_EACH(period, &history->periods) {
        top_rows_free(&period->rows);
        period->has_rows = false;
    }
}

void top_history_free(struct top_history *history)
{
    VEC_FOR_EACH(period, &history->periods)
        free_period(period);
    VEC_FREE(&history->periods);
}
