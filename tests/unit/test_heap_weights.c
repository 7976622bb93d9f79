/* The chance that a block is sampled, and what it then stands for. */
#include <math.h>

#include "abi/heap.h"
#include "checks.h"

static void the_chance_follows_the_exponential_law(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int i = 0; i < 100000; i++) {
        uint64_t rate = 2 + random_next(&seed) % (HEAP_MAX_RATE >> random_next(&seed) % 30);
        uint64_t size = 1 + random_next(&seed) % (rate << random_next(&seed) % 6);
        uint64_t chance = heap_chance(size, rate);
        double wanted = -expm1(-(double)size / (double)rate) * (double)HEAP_CERTAIN;

        assert_in_range(chance, 1, HEAP_CERTAIN);
        assert_true(size >> 31 || fabs((double)chance - wanted) < 2 + wanted * 1e-4);
    }
}

static void a_rate_of_one_takes_every_block_as_it_is(void **state)
{
    (void)state;
    for (uint64_t size = 0; size < HEAP_MAX_WEIGHT; size = 3 * size + 1) {
        assert_int_equal(heap_weigh(size, heap_chance(size, 1), UINT32_MAX, UINT32_MAX), size);
        assert_int_equal(heap_objects(size, size), HEAP_ONE_OBJECT);
    }
}

/* Both random numbers go through their whole range in even steps, so no chance is involved. */
static void the_mean_weight_is_the_size(void **state)
{
    static const uint64_t cases[][2] = {{1, 2}, {3, 7}, {24, 100}, {100, 100}, {700, 100}};
    const uint64_t lots = 1 << 14, roundings = 1 << 8;

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        uint64_t size = cases[i][0], chance = heap_chance(size, cases[i][1]);
        double bytes = 0, objects = 0;

        for (uint64_t step = 0; step < lots * roundings; step++) {
            uint64_t weight = heap_weigh(size, chance, (uint32_t)(step % lots << 18 | 1 << 17),
                                         (uint32_t)(step / lots << 24 | 1 << 23));

            if (weight == HEAP_NOT_SAMPLED)
                continue;
            bytes += (double)weight;
            objects += (double)heap_objects(size, weight) / (double)HEAP_ONE_OBJECT;
        }
        assert_true(fabs(bytes / (double)(lots * roundings * size) - 1) < 0.002);
        assert_true(fabs(objects / (double)(lots * roundings) - 1) < 0.002);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_chance_follows_the_exponential_law),
        cmocka_unit_test(a_rate_of_one_takes_every_block_as_it_is),
        cmocka_unit_test(the_mean_weight_is_the_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
