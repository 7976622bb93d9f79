#include "checks.h"

#include "base/intern.h"

TEST(equal_keys_share_a_number_and_an_aligned_copy_that_never_moves)
{
    struct intern table = {0};
    const uint8_t *copies[41][64] = {0};
    uint32_t count = 0, found;
    uint64_t seed = 2;

    for (int step = 0; step < 20000; step++) {
        uint8_t key[40];
        size_t len = random_next(&seed) % 41, fill = len ? random_next(&seed) % 64 : 0;

        memset(key, (int)fill, len);
        assert_int_equal(intern_find(&table, key, len, &found), copies[len][fill] != NULL);

        uint32_t number = intern_add(&table, key, len);
        struct span copy = intern_get(&table, number);

        if (!copies[len][fill]) {
            assert_int_equal(number, count++);
            copies[len][fill] = copy.data;
        }
        assert_ptr_equal(copy.data, copies[len][fill]);
        assert_int_equal(copy.len, len);
        assert_memory_equal(copy.data, key, len);
        assert_true(len % 8 || (uintptr_t)copy.data % 8 == 0);
    }
    assert_int_equal(intern_count(&table), count);
    intern_free(&table);
}

TEST(a_key_may_be_larger_than_a_block)
{
    struct intern table = {0};
    AUTO_FREE uint8_t *key = xcalloc(MIB, 1);

    assert_memory_equal(intern_get(&table, intern_add(&table, key, MIB)).data, key, MIB);
    assert_int_equal(intern_add(&table, "x", 1), 1);
    assert_true(intern_memory_bytes(&table) > MIB);
    intern_free(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_keys_share_a_number_and_an_aligned_copy_that_never_moves),
        cmocka_unit_test(a_key_may_be_larger_than_a_block),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
