#include "checks.h"

#include <iconv.h>

#include "base/text.h"

static bool iconv_accepts(iconv_t converter, char *text, size_t len)
{
    char wide[64], *out = wide;
    size_t room = sizeof(wide);

    return iconv(converter, &text, &len, &out, &room) != (size_t)-1;
}

TEST(validity_agrees_with_iconv_and_repair_gives_valid_text)
{
    static const char edges[] = "a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5\xff";
    iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
    uint64_t seed = 4;

    for (int step = 0; step < 50000; step++) {
        char text[5] = {0};
        size_t len = 1 + random_next(&seed) % 4;

        for (size_t i = 0; i < len; i++)
            text[i] = edges[random_next(&seed) % strlen(edges)];

        bool is_past_unicode =
            (uint8_t)text[0] > 0xf4 || (text[0] == '\xf4' && (uint8_t)text[1] >= 0x90);
        bool is_valid = iconv_accepts(converter, text, len) && !is_past_unicode;
        AUTO_FREE char *repaired = text_to_utf8(text, len);

        assert_int_equal(text_is_utf8(text, len), is_valid);
        assert_int_equal(!strcmp(repaired, text), is_valid);
        assert_true(iconv_accepts(converter, repaired, strlen(repaired)));
    }
    iconv_close(converter);
}

TEST(control_characters_never_reach_a_terminal)
{
    AUTO_FREE char *shown = text_for_terminal("\033[0m\n\xc2\x9b\xe2\x80\xa8\xc3\xa9");

    assert_string_equal(shown, "?[0m???\xc3\xa9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(validity_agrees_with_iconv_and_repair_gives_valid_text),
        cmocka_unit_test(control_characters_never_reach_a_terminal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
