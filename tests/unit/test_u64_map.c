#include "checks.h"

#include "base/u64_map.h"

#define KEY_COUNT 200

static bool keep_odd(void *value, void *visits)
{
    ++*(size_t *)visits;
    return *(int *)value % 2;
}

TEST(agrees_with_an_array_under_random_changes)
{
    struct u64_map map = {0};
    int values[KEY_COUNT];
    int *expected[KEY_COUNT] = {0};
    uint64_t seed = 1;

    for (int step = 1; step <= 20000; step++) {
        uint64_t key = random_next(&seed) % KEY_COUNT;
        bool is_put = random_next(&seed) % 3;
        size_t len = 0, visits = 0, len_before;

        values[key] = step;
        assert_ptr_equal(is_put ? u64_map_put(&map, key << 40, &values[key])
                                : u64_map_remove(&map, key << 40),
                         expected[key]);
        expected[key] = is_put ? &values[key] : NULL;
        if (step % 100)
            continue;
        len_before = map.len;
        u64_map_retain(&map, keep_odd, &visits);
        assert_int_equal(visits, len_before);
        for (key = 0; key < KEY_COUNT; key++) {
            if (expected[key] && values[key] % 2 == 0)
                expected[key] = NULL;
            assert_ptr_equal(u64_map_get(&map, key << 40), expected[key]);
            len += expected[key] != NULL;
        }
        assert_int_equal(map.len, len);
        U64_MAP_FOR_EACH(slot, &map)
            len--;
        assert_int_equal(len, 0);
    }
    u64_map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_an_array_under_random_changes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
