#include "checks.h"
#include "unwind/canvas.h"

#define REGION_BYTES 301

/* `depths` is the model: each byte's rule, by its offset; 0 for none. */
static void check_gaps(const struct machine_code *region, const int *depths)
{
    size_t at = 0;

    for (size_t from = 0, to; region_next_gap(region, &from, &to); from = to) {
        for (; at < from; at++)
            assert_int_not_equal(depths[at], 0);
        for (; at < to; at++)
            assert_int_equal(depths[at], 0);
        assert_true(from < to && (to == REGION_BYTES || depths[to]));
    }
    for (; at < REGION_BYTES; at++)
        assert_int_not_equal(depths[at], 0);
}

TEST(random_fills_give_the_gaps_and_rows_of_a_plain_array)
{
    for (uint64_t round = 1; round <= 200; round++) {
        uint64_t seed = round;
        size_t start = random_next(&seed) % 16;
        AUTO_CANVAS struct canvas canvas;
        struct machine_code region = {
            .canvas = &canvas, .first_cell = CANVAS_LEAD_BYTES + start, .code.len = REGION_BYTES};
        int depths[REGION_BYTES + 1] = {0};

        canvas_init(&canvas);
        for (int depth = 8; depth <= 160; depth += 8) {
            size_t from = random_next(&seed) % (REGION_BYTES + 9);
            size_t to = from + random_next(&seed) % 40;

            region_fill(&region, from, to,
                        (struct unwind_rule){.kind = RULE_OFFSET, .cfa_offset = depth});
            for (; from < to && from < REGION_BYTES; from++)
                depths[from] = depths[from] ? depths[from] : depth;
            check_gaps(&region, depths);
        }

        AUTO_FREE struct unwind_table *table = canvas_to_table(&canvas);

        for (size_t at = 0; at <= REGION_BYTES; at++)
            assert_int_equal(unwind_table_find(table, start + at)->cfa_offset, depths[at]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_fills_give_the_gaps_and_rows_of_a_plain_array),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
