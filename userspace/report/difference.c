#include "report/difference.h"

#include <math.h>
#include <stdlib.h>

#include "profile/readings.h"
#include "profile/values.h"

struct row_tallies {
    struct noise_tally self;
    struct noise_tally total;
    int64_t self_partner;
    int64_t total_partner;
};

struct tallied_row {
    const struct table_row *row;
    const struct row_tallies *tallies;
};

/* One profile's rows, with the sums that their noise is worked out from. */
struct tallied_side {
    const struct noise_model *model;
    VEC(struct row_tallies) tallies; /* in the order of the table */
    VEC(struct tallied_row) rows;    /* by their cells */
};

struct judge {
    struct noise_model models[SIDE_COUNT];
    bool is_raw;
    size_t self_tests;
    size_t total_tests;
};

static void tally_sample(void *context, uint32_t row, uint32_t sample, bool is_self)
{
    struct tallied_side *side = context;

    while (side->tallies.len <= row)
        VEC_PUSH(&side->tallies, {0});

    const struct noise_model *model = side->model;
    struct row_tallies *tallies = &side->tallies.items[row];
    int64_t partner =
        model->partner == SIZE_MAX ? 0 : profile_values(model->profile, sample)[model->partner];

    noise_tally_add(&tallies->total, model, sample);
    tallies->total_partner = profile_value_add(tallies->total_partner, partner);
    if (!is_self)
        return;
    noise_tally_add(&tallies->self, model, sample);
    tallies->self_partner = profile_value_add(tallies->self_partner, partner);
}

static int compare_tallied(const void *left, const void *right, void *key_count)
{
    const struct tallied_row *a = left, *b = right;

    return table_compare_cells(a->row->cells, b->row->cells, *(size_t *)key_count);
}

static void build_side(const struct noise_model *model, const struct table_keys *keys,
                       struct table *table, struct tallied_side *out)
{
    *out = (struct tallied_side){.model = model};
    table_build_observed(model->profile, keys, model->value,
                         &(struct table_observer){tally_sample, out}, table);
    for (size_t i = 0; i < out->tallies.len; i++)
        VEC_PUSH(&out->rows, {&table->rows.items[i], &out->tallies.items[i]});
    if (out->rows.len)
        qsort_r(out->rows.items, out->rows.len, sizeof(struct tallied_row), compare_tallied,
                &table->keys.len);
}

/* Returns whether it was tested. */
static bool measure(const struct difference *difference, const struct noise_model *models,
                    const struct noise_tally *tallies, bool is_raw, struct change *change)
{
    const int64_t *values = change->values, *sums = difference->sum.values;

    change->percent =
        noise_change_percent((double)values[SIDE_BEFORE], (double)sums[SIDE_BEFORE],
                             (double)values[SIDE_AFTER], (double)sums[SIDE_AFTER], is_raw);

    struct noise_verdict verdict = difference->is_tested
                                       ? noise_judge(models, tallies, is_raw)
                                       : (struct noise_verdict){NAN, change->percent};

    change->p_value = verdict.p_value;
    change->own_percent = verdict.own_percent;
    return !isnan(verdict.p_value);
}

/* A side that lacks the row has NULL. */
static void add_row(struct difference *difference, struct judge *judge,
                    const struct tallied_row *const sides[SIDE_COUNT])
{
    struct noise_tally self[SIDE_COUNT] = {0}, total[SIDE_COUNT] = {0};
    struct difference_row row = {0};

    for (int side = 0; side < SIDE_COUNT; side++) {
        if (!sides[side])
            continue;
        row.cells = sides[side]->row->cells;
        row.self.values[side] = sides[side]->row->self;
        row.total.values[side] = sides[side]->row->total;
        row.self.partners[side] = sides[side]->tallies->self_partner;
        row.total.partners[side] = sides[side]->tallies->total_partner;
        self[side] = sides[side]->tallies->self;
        total[side] = sides[side]->tallies->total;
    }
    judge->self_tests += measure(difference, judge->models, self, judge->is_raw, &row.self);
    judge->total_tests += measure(difference, judge->models, total, judge->is_raw, &row.total);
    VEC_PUSH(&difference->rows, row);
}

static void join_rows(struct difference *difference, struct judge *judge,
                      const struct tallied_side *a, const struct tallied_side *b)
{
    for (size_t i = 0, j = 0; i < a->rows.len || j < b->rows.len;) {
        const struct tallied_row *sides[SIDE_COUNT] = {0};
        int order = i == a->rows.len ? 1 : -1;

        if (i < a->rows.len && j < b->rows.len)
            order = compare_tallied(&a->rows.items[i], &b->rows.items[j],
                                    &difference->tables[SIDE_AFTER].keys.len);
        if (order <= 0)
            sides[SIDE_BEFORE] = &a->rows.items[i++];
        if (order >= 0)
            sides[SIDE_AFTER] = &b->rows.items[j++];
        add_row(difference, judge, sides);
    }
}

/* Bonferroni's correction: the tests of one column share the level. */
static void mark_noise(struct change *change, size_t test_count)
{
    change->is_noise = isnan(change->p_value) || change->p_value * (double)test_count > NOISE_LEVEL;
}

void difference_build(const struct difference_request *request, struct difference *out)
{
    struct judge judge = {.is_raw = request->is_raw};
    struct tallied_side sides[SIDE_COUNT];
    struct noise_tally wholes[SIDE_COUNT];

    *out = (struct difference){.is_tested = true, .has_partners = true};
    for (int side = 0; side < SIDE_COUNT; side++) {
        struct noise_model *model = &judge.models[side];

        *model = noise_model_of(request->profiles[side], request->values[side]);
        build_side(model, request->keys, &out->tables[side], &sides[side]);
        wholes[side] = model->whole;
        out->sum.values[side] = out->tables[side].sum;
        out->has_partners &= model->partner != SIZE_MAX;
        if (model->partner != SIZE_MAX)
            out->sum.partners[side] = profile_value_total(model->profile, model->partner);
        out->queued[side] = (int64_t)fmin(model->whole.queued, 0x1p62);
        out->load_percent = fmax(out->load_percent, noise_load_percent(model));
        out->is_tested &= model->source != NOISE_UNKNOWN;
        out->has_waits |= model->source == NOISE_TIMED;
        out->has_common_leaf |= model->source == NOISE_TIMED || model->is_probe;
    }
    judge.models[SIDE_AFTER].is_bridged =
        readings_are_bridged(request->profiles[SIDE_BEFORE], request->profiles[SIDE_AFTER]);
    if (measure(out, judge.models, wholes, true, &out->sum) && request->is_raw)
        judge.self_tests = judge.total_tests = 1;
    join_rows(out, &judge, &sides[SIDE_BEFORE], &sides[SIDE_AFTER]);
    for (int side = 0; side < SIDE_COUNT; side++) {
        noise_model_free(&judge.models[side]);
        VEC_FREE(&sides[side].tallies);
        VEC_FREE(&sides[side].rows);
    }
    if (!out->is_tested)
        return;
    mark_noise(&out->sum, request->is_raw ? judge.total_tests : 1);
    VEC_FOR_EACH(row, &out->rows) {
        mark_noise(&row->self, judge.self_tests);
        mark_noise(&row->total, judge.total_tests);
    }
}

const struct change *difference_measure(const struct difference_row *row, enum table_order order)
{
    return order == TABLE_BY_TOTAL ? &row->total : &row->self;
}

bool change_exceeds(const struct change *change, double percent)
{
    return !change->is_noise && change->own_percent > percent;
}

struct ordering {
    enum table_order order;
    size_t key_count;
};

static int compare_changes(const struct change *a, const struct change *b)
{
    if (a->is_noise != b->is_noise)
        return COMPARE(a->is_noise, b->is_noise);
    if (fabs(a->percent) != fabs(b->percent))
        return COMPARE(fabs(b->percent), fabs(a->percent));
    if (a->percent != b->percent)
        return COMPARE(b->percent, a->percent);
    return COMPARE(b->values[SIDE_AFTER], a->values[SIDE_AFTER]);
}

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct ordering *ordering = context;
    const struct difference_row *a = left, *b = right;
    int order = 0;

    if (ordering->order != TABLE_BY_NAME)
        order = compare_changes(difference_measure(a, ordering->order),
                                difference_measure(b, ordering->order));
    return order ? order : table_compare_cells(a->cells, b->cells, ordering->key_count);
}

void difference_sort(struct difference *difference, enum table_order order)
{
    struct ordering ordering = {order, difference->tables[SIDE_AFTER].keys.len};

    if (difference->rows.len)
        qsort_r(difference->rows.items, difference->rows.len, sizeof(struct difference_row),
                compare_rows, &ordering);
}

void difference_free(struct difference *difference)
{
    VEC_FREE(&difference->rows);
    for (int side = 0; side < SIDE_COUNT; side++)
        table_free(&difference->tables[side]);
}
