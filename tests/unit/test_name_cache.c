#include "checks.h"

#include "runtime/name_cache.h"

static const struct frame_name *put(struct name_cache *cache, uint64_t key, uint64_t function,
                                    uint32_t line)
{
    static struct runtime_names names = {.count = 2,
                                         .lines[1] = {.function = "caller", .file = "app.py"}};

    snprintf(names.lines[0].function, RUNTIME_TEXT_BYTES, "%0100lu", function);
    names.lines[0].line = line;
    return name_cache_put(cache, key, &names);
}

TEST(equal_names_and_texts_are_shared)
{
    AUTO(name_cache_free) struct name_cache cache = {0};
    const struct frame_name *first = put(&cache, 1, 7, 10);
    const struct frame_name *other_line = put(&cache, 2, 7, 11);

    assert_ptr_equal(put(&cache, 3, 7, 10), first);
    assert_ptr_equal(other_line->lines[0].function, first->lines[0].function);
    assert_int_not_equal(other_line->digest, first->digest);
    assert_ptr_equal(name_cache_get(&cache, 2), other_line);
    assert_null(name_cache_get(&cache, 4));
}

TEST(a_flood_stays_in_bounds_and_spares_recent_and_used_names)
{
    AUTO(name_cache_free) struct name_cache cache = {0};
    uint64_t digest = put(&cache, 0, 0, 1)->digest;

    for (uint64_t key = 1; key < 60000; key++) {
        put(&cache, key, key, 1);
        assert_in_range(name_cache_bytes(&cache), 0, NAME_CACHE_MAX_BYTES * 3 / 2);
        if (key % 2000)
            continue;
        assert_int_equal(name_cache_get(&cache, 0)->digest, digest);
        assert_string_equal(name_cache_get(&cache, 0)->lines[1].file, "app.py");
        assert_int_equal(strtoull(name_cache_get(&cache, key - 1999)->lines[0].function, NULL, 10),
                         key - 1999);
    }
    assert_null(name_cache_get(&cache, 2));
}

TEST(keys_that_are_removed_take_no_room)
{
    AUTO(name_cache_free) struct name_cache cache = {0};
    const struct frame_name *kept = put(&cache, 0, 7, 1);
    size_t bytes = name_cache_bytes(&cache);

    for (uint64_t key = 1; key < 60000; key++) {
        put(&cache, key, 7, 1);
        name_cache_remove(&cache, key);
    }
    assert_int_equal(name_cache_bytes(&cache), bytes);
    assert_ptr_equal(name_cache_get(&cache, 0), kept);
    assert_null(name_cache_get(&cache, 59999));
}

TEST(a_text_with_no_end_is_cut)
{
    AUTO(name_cache_free) struct name_cache cache = {0};
    AUTO_FREE struct runtime_names *names = xcalloc(1, sizeof(*names));

    memset(names->lines, 'x', sizeof(names->lines));
    names->count = RUNTIME_MAX_INLINED;
    assert_int_equal(strlen(name_cache_put(&cache, 1, names)->lines[0].function),
                     RUNTIME_TEXT_BYTES - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_names_and_texts_are_shared),
        cmocka_unit_test(a_flood_stays_in_bounds_and_spares_recent_and_used_names),
        cmocka_unit_test(keys_that_are_removed_take_no_room),
        cmocka_unit_test(a_text_with_no_end_is_cut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
