#include "checks.h"
#include "runtime/jit/jit_name.h"

static void check(const char *raw, const char *function, const char *file, uint32_t start_line,
                  enum frame_kind kind)
{
    AUTO_JIT_NAME struct jit_name name;

    jit_name_parse(raw, &name);
    assert_string_equal(name.function, function);
    assert_string_equal(name.file ? name.file : "", file);
    assert_int_equal(name.start_line, start_line);
    assert_int_equal(name.kind, kind);
}

TEST(every_tier_of_a_v8_function_has_one_name)
{
    check("JS:~f /a.js:3:9", "f", "/a.js", 3, FRAME_INTERPRETED);
    check("JS:^f /a.js:3:9", "f", "/a.js", 3, FRAME_JIT);
    check("JS:+'f /a.js:3:9", "f", "/a.js", 3, FRAME_JIT);
    check("JS:*f file:///a.js:3:9", "f", "/a.js", 3, FRAME_JIT);
    check("LazyCompile:f /a.js:3", "f", "/a.js", 3, FRAME_JIT);
    check("JS:wasm-function[2]-2-liftoff", "wasm-function[2]-2", "", 0, FRAME_JIT);
}

TEST(names_and_scripts_may_hold_spaces)
{
    check("JS:*get size /my app/a.js:3:9", "get size", "/my app/a.js", 3, FRAME_JIT);
    check("JS:*get size node:fs:3:9", "get size", "node:fs", 3, FRAME_JIT);
}

TEST(anonymous_functions_go_by_their_place)
{
    check("JS:* /app/lib/a.js:3:9", "(anonymous lib/a.js:3:9)", "/app/lib/a.js", 3, FRAME_JIT);
    check("Script:~ node:fs:1:1", "(script node:fs:1:1)", "node:fs", 1, FRAME_INTERPRETED);
    check("JS:", "(anonymous)", "", 0, FRAME_JIT);
}

TEST(other_runtimes_and_stubs_are_readable)
{
    check("Builtin:ArrayMap", "Builtins_ArrayMap", "", 0, FRAME_JIT);
    check("RegExp:a b:1", "RegExp /a b:1/", "", 0, FRAME_JIT);
    check("py::A.f:/x/a.py", "A.f", "/x/a.py", 0, FRAME_INTERPRETED);
    check("int[] a.B.f(int, long)", "a.B.f(int, long)", "", 0, FRAME_JIT);
    check("Interpreter", "Interpreter", "", 0, FRAME_INTERPRETED);
    check("StubRoutines (1)", "StubRoutines (1)", "", 0, FRAME_JIT);
    check("JS::Call", "JS::Call", "", 0, FRAME_JIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tier_of_a_v8_function_has_one_name),
        cmocka_unit_test(names_and_scripts_may_hold_spaces),
        cmocka_unit_test(anonymous_functions_go_by_their_place),
        cmocka_unit_test(other_runtimes_and_stubs_are_readable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
