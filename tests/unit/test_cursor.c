#include "checks.h"

#include "base/cursor.h"

static struct cursor encode_leb128(__int128 value, bool is_signed, uint8_t *out)
{
    for (size_t len = 1;; len++) {
        out[len - 1] = value & 0x7f;
        value >>= 7;
        if (value == (is_signed && (out[len - 1] & 0x40) ? -1 : 0))
            return cursor_over((struct span){out, len});
        out[len - 1] |= 0x80;
    }
}

TEST(leb128_round_trips_and_fails_when_cut_short)
{
    uint64_t seed = 3;
    uint8_t buffer[10];

    for (int step = 0; step < 10000; step++) {
        uint64_t bits = random_next(&seed);
        struct cursor cursor = encode_leb128(bits >> step % 64, false, buffer);

        assert_int_equal(cursor_uleb128(&cursor), bits >> step % 64);
        cursor = encode_leb128((int64_t)bits >> step % 64, true, buffer);
        assert_int_equal(cursor_sleb128(&cursor), (int64_t)bits >> step % 64);
        assert_false(cursor.failed || cursor_left(&cursor));
        cursor = cursor_over((struct span){buffer, cursor.len - 1});
        assert_int_equal(cursor_sleb128(&cursor), 0);
        assert_true(cursor.failed);
    }
}

TEST(a_read_past_the_end_gives_zero_and_the_failure_stays)
{
    struct cursor cursor = cursor_over((struct span){(const uint8_t *)"\1\2a\0b", 5});

    assert_int_equal(cursor_u16(&cursor), 0x201);
    assert_string_equal(cursor_string(&cursor), "a");
    assert_false(cursor.failed);
    assert_string_equal(cursor_string(&cursor), "");
    cursor_seek(&cursor, 0);
    assert_int_equal(cursor_u8(&cursor), 0);
    assert_null(cursor_span(&cursor, UINT64_MAX).data);
    assert_true(cursor.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(leb128_round_trips_and_fails_when_cut_short),
        cmocka_unit_test(a_read_past_the_end_gives_zero_and_the_failure_stays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
