#include "report/difference.h"

#include <math.h>
#include <stdlib.h>

#include "report/noise.h"

struct judge {
    double sums[SIDE_COUNT];
    double weights[SIDE_COUNT];
};

static void add_side(struct difference_row *row, enum side side, const struct table_row *from)
{
    row->cells = from->cells;
    row->self.values[side] = from->self;
    row->total.values[side] = from->total;
}

static void join_rows(struct difference *difference)
{
    const struct table *a = &difference->tables[SIDE_BEFORE], *b = &difference->tables[SIDE_AFTER];

    for (size_t i = 0, j = 0; i < a->rows.len || j < b->rows.len;) {
        struct difference_row row = {0};
        int order = i == a->rows.len ? 1 : -1;

        if (i < a->rows.len && j < b->rows.len)
            order =
                table_compare_cells(a->rows.items[i].cells, b->rows.items[j].cells, a->keys.len);
        if (order <= 0)
            add_side(&row, SIDE_BEFORE, &a->rows.items[i++]);
        if (order >= 0)
            add_side(&row, SIDE_AFTER, &b->rows.items[j++]);
        VEC_PUSH(&difference->rows, row);
    }
}

/* Returns whether it was tested. */
static bool measure(const struct judge *judge, bool is_raw, struct change *change)
{
    double a = (double)change->values[SIDE_BEFORE], b = (double)change->values[SIDE_AFTER];
    double a_sum = judge->sums[SIDE_BEFORE], b_sum = judge->sums[SIDE_AFTER];
    double a_weight = judge->weights[SIDE_BEFORE], b_weight = judge->weights[SIDE_AFTER];

    /* With one division, a change of just 10 is not above a limit of 10. */
    change->percent =
        is_raw ? 100 * (b - a) / a_sum : 100 * (b * a_sum - a * b_sum) / (a_sum * b_sum);
    change->p_value = NAN;
    if (!a_weight || !b_weight || a / a_weight + b / b_weight < NOISE_MIN_SAMPLES)
        return false;
    if (is_raw)
        change->p_value = noise_test_counts(a / a_weight, b / b_weight, a_weight / b_weight);
    else
        change->p_value =
            noise_test_shares(a / a_weight, a_sum / a_weight, b / b_weight, b_sum / b_weight);
    return true;
}

/* Bonferroni's correction: the tests of one column share the level. */
static void mark_noise(struct change *change, size_t test_count)
{
    change->is_noise = isnan(change->p_value) || change->p_value * (double)test_count > NOISE_LEVEL;
}

void difference_build(const struct difference_request *request, struct difference *out)
{
    struct judge judge;

    *out = (struct difference){0};
    for (int side = 0; side < SIDE_COUNT; side++) {
        struct table *table = &out->tables[side];

        table_build(request->profiles[side], request->keys, request->values[side], table);
        table_sort(table, TABLE_BY_NAME);
        out->sum.values[side] = table->sum;
        judge.sums[side] = fmax(1, (double)table->sum);
        judge.weights[side] = noise_sample_weight(request->profiles[side], request->values[side]);
    }
    join_rows(out);

    size_t self_tests = measure(&judge, true, &out->sum) && request->is_raw;
    size_t total_tests = self_tests;

    VEC_FOR_EACH(row, &out->rows) {
        self_tests += measure(&judge, request->is_raw, &row->self);
        total_tests += measure(&judge, request->is_raw, &row->total);
    }
    out->is_tested = judge.weights[SIDE_BEFORE] && judge.weights[SIDE_AFTER];
    if (!out->is_tested)
        return;
    mark_noise(&out->sum, request->is_raw ? total_tests : 1);
    VEC_FOR_EACH(row, &out->rows) {
        mark_noise(&row->self, self_tests);
        mark_noise(&row->total, total_tests);
    }
}

const struct change *difference_measure(const struct difference_row *row, enum table_order order)
{
    return order == TABLE_BY_TOTAL ? &row->total : &row->self;
}

bool change_exceeds(const struct change *change, double percent)
{
    return !change->is_noise && change->percent > percent;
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
