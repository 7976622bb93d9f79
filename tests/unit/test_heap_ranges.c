/* Anonymous mappings, against a model that has an entry for each page. */
#include "capture/sources/heap/heap_ranges.h"
#include "checks.h"

#define PAGE UINT64_C(4096)
#define PAGES 64
#define SITES 5

static uint64_t apply(struct heap_ranges *ranges, uint32_t change, uint64_t page, uint64_t bytes,
                      uint64_t site)
{
    struct heap_range_record record = {
        .change = change, .start = page * PAGE, .bytes = bytes, .site = site, .thread = 1};

    return heap_ranges_apply(ranges, &record, PAGE, true);
}

static struct heap_holding held_by(struct heap_ranges *ranges, uint64_t site)
{
    struct heap_reading reading = {0};
    struct heap_holding found = {0};

    heap_ranges_read(ranges, &(struct heap_holding){0}, &reading);
    VEC_FOR_EACH(holding, &reading.holdings) {
        if (holding->site == site)
            found = *holding;
    }
    heap_reading_free(&reading);
    return found;
}

static void fill(uint64_t *model, uint64_t page, uint64_t count, uint64_t site)
{
    for (uint64_t i = 0; i < count; i++)
        model[page + i] = site;
}

static void any_order_of_mmap_munmap_and_mremap_leaves_the_right_bytes(void **state)
{
    struct heap_ranges ranges = {0};
    uint64_t model[2 * PAGES] = {0};
    uint64_t seed = 7;

    (void)state;
    for (int step = 0; step < 5000; step++) {
        uint64_t page = random_next(&seed) % PAGES, count = 1 + random_next(&seed) % 12;
        uint64_t choice = random_next(&seed) % 3, site = 1 + random_next(&seed) % SITES;

        if (choice == 0) {
            apply(&ranges, HEAP_RANGE_MAP, page, count * PAGE, site);
        } else if (choice == 1) {
            apply(&ranges, HEAP_RANGE_UNMAP, page, count * PAGE - step % PAGE, site = 0);
        } else {
            uint64_t from = random_next(&seed) % PAGES;

            site = model[from];
            model[from] = 0;
            apply(&ranges, HEAP_RANGE_LIFT, from, PAGE, 0);
            apply(&ranges, HEAP_RANGE_PLACE, page, count * PAGE, 0);
        }
        fill(model, page, count, site);
        site = 1 + (uint64_t)step % SITES;

        uint64_t wanted = 0;

        for (size_t i = 0; i < ARRAY_LEN(model); i++)
            wanted += model[i] == site ? PAGE : 0;
        assert_int_equal(held_by(&ranges, site).bytes, wanted);
    }
    heap_ranges_free(&ranges);
}

static void a_mapping_is_one_object_and_its_growth_is_told_once(void **state)
{
    struct heap_ranges ranges = {0};

    (void)state;
    apply(&ranges, HEAP_RANGE_MAP, 10, 10 * PAGE, 1);
    apply(&ranges, HEAP_RANGE_UNMAP, 12, PAGE, 0);
    apply(&ranges, HEAP_RANGE_LIFT, 10, 2 * PAGE, 0);
    apply(&ranges, HEAP_RANGE_PLACE, 40, 5 * PAGE, 0);

    struct heap_holding holding = held_by(&ranges, 1);

    assert_int_equal(holding.objects, HEAP_ONE_OBJECT);
    assert_int_equal(holding.bytes, 12 * PAGE);
    assert_int_equal(holding.grown_bytes, 3 * PAGE);
    assert_int_equal(held_by(&ranges, 1).grown_bytes, 0);
    heap_ranges_free(&ranges);
}

static void calls_that_the_kernel_refuses_change_nothing(void **state)
{
    struct heap_ranges ranges = {0};
    struct heap_range_record unaligned = {
        .change = HEAP_RANGE_UNMAP, .start = PAGE + 1, .bytes = PAGE};

    (void)state;
    apply(&ranges, HEAP_RANGE_MAP, 1, 4 * PAGE, 1);
    apply(&ranges, HEAP_RANGE_UNMAP, 2, 0, 0);
    apply(&ranges, HEAP_RANGE_UNMAP, 2, UINT64_MAX, 0);
    heap_ranges_apply(&ranges, &unaligned, PAGE, true);
    assert_int_equal(held_by(&ranges, 1).bytes, 4 * PAGE);
    heap_ranges_free(&ranges);
}

static void a_mapping_without_room_is_counted_and_replaces_the_old_one(void **state)
{
    struct heap_ranges ranges = {0};
    struct heap_range_record record = {
        .change = HEAP_RANGE_MAP, .start = PAGE, .bytes = PAGE, .site = 2};

    (void)state;
    apply(&ranges, HEAP_RANGE_MAP, 1, PAGE, 1);
    assert_int_equal(heap_ranges_apply(&ranges, &record, PAGE, false), PAGE);
    assert_int_equal(ranges.count, 0);
    heap_ranges_free(&ranges);
}

static void holes_without_room_add_no_ranges(void **state)
{
    struct heap_ranges ranges = {0};
    struct heap_range_record hole = {.change = HEAP_RANGE_UNMAP, .start = 3 * PAGE, .bytes = PAGE};

    (void)state;
    apply(&ranges, HEAP_RANGE_MAP, 1, 10 * PAGE, 1);
    assert_int_equal(heap_ranges_apply(&ranges, &hole, PAGE, false), 7 * PAGE);
    assert_int_equal(ranges.count, 1);
    assert_int_equal(heap_ranges_forget(&ranges), 2 * PAGE);
    assert_int_equal(held_by(&ranges, 1).bytes, 0);
    heap_ranges_free(&ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_order_of_mmap_munmap_and_mremap_leaves_the_right_bytes),
        cmocka_unit_test(a_mapping_is_one_object_and_its_growth_is_told_once),
        cmocka_unit_test(calls_that_the_kernel_refuses_change_nothing),
        cmocka_unit_test(a_mapping_without_room_is_counted_and_replaces_the_old_one),
        cmocka_unit_test(holes_without_room_add_no_ranges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
