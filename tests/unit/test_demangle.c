#include <stdio.h>
#include <string.h>

#include "checks.h"
#include "symbolize/demangle.h"
#include "symbolize/named_frames.h"

static void assert_demangles(const char *symbol, const char *expected)
{
    AUTO_FREE char *name = demangle_symbol(symbol);

    assert_string_equal(name, expected);
}

TEST(cpp_keeps_templates_and_drops_parameters)
{
    assert_demangles("_ZN2ns4spinIiEEvT_", "ns::spin<int>");
    assert_demangles("_ZN2ns4spinIdEEvT_", "ns::spin<double>");
    assert_demangles("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()");
}

TEST(rust_loses_its_hashes)
{
    assert_demangles("_ZN4demo4spin17h0123456789abcdefE", "demo::spin");
    assert_demangles("_ZN4demo4spin17h0123456789abcdefE.llvm.1234", "demo::spin");
    assert_demangles("_RINvCs1234_4demo4spinmEB2_", "demo::spin::<u32>");
}

TEST(clones_take_their_function_s_name)
{
    assert_demangles("work.constprop.0.isra.12", "work");
    assert_demangles("work.part.0.cold", "work.cold");
    assert_demangles("_ZN2ns4workEv.isra.0.cold", "ns::work.cold");
    assert_demangles("main.init.0", "main.init.0");
    assert_demangles("main.part", "main.part");
}

TEST(malformed_and_explosive_symbols_stay_as_they_are)
{
    char bomb[1024] = "_Z1fI1AIiiE";
    size_t len = strlen(bomb);

    assert_demangles("_ZN9short", "_ZN9short");
    assert_demangles("", "");
    assert_demangles("_RC0", "_RC0"); /* a crate with an empty name */
    /* Each argument is A<previous, previous>. */
    for (const char *id = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *id; id++)
        len += (size_t)snprintf(bomb + len, sizeof(bomb) - len, "S0_IS%c_S%c_E", *id, *id);
    snprintf(bomb + len, sizeof(bomb) - len, "Evv");
    assert_demangles(bomb, bomb);
}

TEST(a_frame_with_no_name_does_not_spoil_a_reply)
{
    const struct named_frame frames[] = {{.name = "", .system_name = "", .filename = "a.go"},
                                         {.name = "main", .system_name = "", .filename = ""},
                                         {.name = "", .system_name = "", .filename = ""}};
    AUTO_BYTES struct bytes reply = {0};

    named_frames_put(&reply, frames, 2);
    named_frames_put(&reply, frames, 3);

    struct cursor cursor = cursor_over(bytes_span(&reply));
    struct span outer_only = named_frames_take(&cursor);
    struct span none = named_frames_take(&cursor);

    assert_false(cursor.failed);
    assert_int_equal(outer_only.data[0], 1);
    assert_string_equal((const char *)outer_only.data + 1, "main");
    assert_int_equal(none.len, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_with_no_name_does_not_spoil_a_reply),
        cmocka_unit_test(cpp_keeps_templates_and_drops_parameters),
        cmocka_unit_test(rust_loses_its_hashes),
        cmocka_unit_test(clones_take_their_function_s_name),
        cmocka_unit_test(malformed_and_explosive_symbols_stay_as_they_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
