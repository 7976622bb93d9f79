#include "checks.h"

#include "runtime/original_line.h"
#include "symbolize/source_map/map_job.h"
#include "symbolize/source_map/url.h"

#define BASE "/app/dist/min.js.map"
#define HEAD "\"version\":3,\"sources\":[\"../src/a.ts\",\"b.ts\"],\"names\":[\"weigh\",\"Cart\"],"

/* `i` is weigh, on line 3 of a.ts, and returns on line 4. `t` is Cart, on line 1 of b.ts, with its
 * constructor on line 2. The function between them is the bundler's. */
#define CODE "function i(e){return e}var w=()=>1;class t{constructor(){}}"
#define MAPPINGS "\"mappings\":\"AAEA,SAASA,EAAE,GACT,OAAO,cCHT,MAAMC,EACJ\""

static struct script_text text_of(const char *code)
{
    return (struct script_text){(const uint8_t *)code, (uint32_t)strlen(code), 1};
}

static struct error *tabulate(const char *code, const char *map, struct bytes *table)
{
    AUTO_BYTES struct bytes json = {0};
    struct script_text script = text_of(code);

    VEC_APPEND(&json, map, strlen(map));
    return source_map_tabulate(&json, &script, BASE, table);
}

/* The frame of the function that starts at `start` in the code and is at `now`, as one text. */
static char *describe(const char *code, const char *map, const char *function, const char *start,
                      const char *now)
{
    AUTO_BYTES struct bytes block = {0};
    struct source_table table;
    struct frame_line line = {function, "/app/dist/min.js",
                              .start = (int32_t)(strstr(code, start) - code),
                              .position = now ? (int32_t)(strstr(code, now) - code) : -1};
    struct runtime_line out = {0};

    assert_ok(tabulate(code, map, &block));
    assert_true(source_table_open(bytes_span(&block), &table));
    if (!original_line(&table, false, &line, &out))
        return xstrdup("unmapped");
    return xasprintf("%s %s:%u-%u", out.function, out.file, out.start_line, out.line);
}

static void assert_text(char *text, const char *expected)
{
    assert_string_equal(text ?: "NULL", expected);
    free(text);
}

TEST(functions_get_their_names_files_and_lines)
{
    const char *map = "{" HEAD MAPPINGS "}";

    assert_text(describe(CODE, map, "i", "(e)", "return"), "weigh /app/src/a.ts:3-4");
    assert_text(describe(CODE, map, "get i [guess]", "(e)", NULL),
                "get weigh [guess] /app/src/a.ts:3-0");
    assert_text(describe(CODE, map, "t", "(){}", "(){}"), "Cart /app/dist/b.ts:2-2");
    assert_text(describe(CODE, map, "(anonymous dist/min.js:1:1)", "function", "class"),
                "(anonymous dist/b.ts:1:1) /app/dist/b.ts:1-1");
}

TEST(what_the_map_does_not_say_is_not_made_up)
{
    const char *map = "{" HEAD MAPPINGS "}";

    assert_text(describe(CODE, map, "other", "(e)", "return"), "other /app/src/a.ts:3-4");
    assert_text(describe(CODE, map, "i", "(e)", "class"), "weigh /app/src/a.ts:3-0");
    assert_text(describe(CODE, map, "w", "()=>", "1;"), "unmapped");
}

TEST(a_range_has_a_line_only_if_all_of_it_has_that_line)
{
    AUTO_BYTES struct bytes block = {0};
    struct source_table table;
    const char *code = CODE;
    int32_t start = (int32_t)(strstr(code, "(e)") - code);
    int32_t body = (int32_t)(strstr(code, "return") - code);
    struct frame_line line = {"i", "", .start = start, .position = body, .last_position = body + 1};
    struct runtime_line out = {0};

    assert_ok(tabulate(code, "{" HEAD MAPPINGS "}", &block));
    assert_true(source_table_open(bytes_span(&block), &table));
    assert_true(original_line(&table, false, &line, &out));
    assert_int_equal(out.line, 4);
    line.position = start;
    assert_true(original_line(&table, false, &line, &out));
    assert_int_equal(out.line, 0);
}

TEST(sections_roots_and_odd_json_are_read)
{
    const char *map =
        ")]}'\n{\"version\":3,\"sections\":[{\"offset\":{\"line\":1,\"column\":2},"
        "\"map\":{" HEAD "\"sourceRoot\":\"webpack://shop\","
        "\"sourcesContent\":[\"\\ud83d \\\\ud83d \\ud83d\\ude00 \\u0000\"]," MAPPINGS "}}]}";

    assert_text(describe("#!node\r\n  " CODE, map, "t", "(){}", NULL),
                "Cart webpack://shop/b.ts:2-0");
}

static void assert_refused(const char *code, const char *map, const char *cause)
{
    AUTO_BYTES struct bytes table = {0};

    assert_fails(tabulate(code, map, &table), cause);
}

TEST(maps_that_are_foreign_or_malformed_are_refused)
{
    assert_refused("let x;" CODE, "{" HEAD MAPPINGS "}", "does not fit");
    assert_refused("\n" CODE, "{" HEAD MAPPINGS "}", "does not fit");
    assert_refused(CODE "\n//# debugId=1", "{" HEAD "\"debugId\":\"2\"," MAPPINGS "}",
                   "does not fit");
    assert_refused(CODE, "", "no valid");
    assert_refused(CODE, "{\"secret\"", "no valid");
    assert_refused(CODE, "{" HEAD "\"mappings\":\"AA\"}", "no valid");
    assert_refused(CODE, "{" HEAD "\"mappings\":\"D\"}", "no valid");
    assert_refused(CODE, "{" HEAD "\"mappings\":\"gggggggggggggA\"}", "no valid");
}

TEST(only_urls_of_files_give_paths)
{
    assert_text(url_to_path("/a/b/c.js", "../maps/./c%20d.map?v=1"), "/a/maps/c d.map");
    assert_text(url_to_path("/a/b/c.js", "../../../../c.map"), "/c.map");
    assert_text(url_to_path("eval", "file:///c.map"), "/c.map");
    assert_text(url_to_path("eval", "c.map"), "NULL");
    assert_text(url_to_path("/a/c.js", "https://host.invalid/c.map"), "NULL");
    assert_text(url_to_path("/a/c.js", "//host.invalid/c.map"), "NULL");
    assert_text(url_to_path("/a/c.js", "file://host.invalid/c.map"), "NULL");
}

static char *comment_of(const char *code)
{
    struct script_text script = text_of(code);

    return script_comment_value(&script, "sourceMappingURL=");
}

TEST(the_last_comment_counts_unless_it_is_in_a_string)
{
    assert_text(comment_of("//# sourceMappingURL=a\r\n//@ sourceMappingURL=b \r\n"), "b");
    assert_text(comment_of("f()/*# sourceMappingURL=a*/"), "a");
    assert_text(comment_of("f(\"//# sourceMappingURL=\"+a)"), "NULL");
    assert_text(comment_of("//# sourceMappingURL="), "NULL");
}

static void scramble(uint8_t *bytes, size_t len, uint64_t *seed)
{
    for (uint64_t count = random_next(seed) % 3; count; count--)
        bytes[random_next(seed) % len] =
            random_next(seed) % 2 ? bytes[random_next(seed) % len] : (uint8_t)random_next(seed);
}

TEST(garbage_is_read_within_bounds)
{
    uint64_t seed = 5;
    size_t mapped = 0;

    for (int round = 0; round < 5000; round++) {
        char code[] = CODE;
        char map[] = "{" HEAD MAPPINGS "}";
        AUTO_BYTES struct bytes block = {0};
        struct source_table table;
        struct runtime_line out;

        scramble((uint8_t *)code, strlen(code), &seed);
        scramble((uint8_t *)map, strlen(map), &seed);

        AUTO_ERROR struct error *error = tabulate(code, map, &block);

        if (error)
            continue;
        scramble(block.items, block.len, &seed);
        for (int32_t at = 0; at < 64 && source_table_open(bytes_span(&block), &table); at++)
            mapped += original_line(&table, false,
                                    &(struct frame_line){"i", "", .start = at, .position = 62 - at},
                                    &out);
    }
    assert_true(mapped > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_get_their_names_files_and_lines),
        cmocka_unit_test(what_the_map_does_not_say_is_not_made_up),
        cmocka_unit_test(a_range_has_a_line_only_if_all_of_it_has_that_line),
        cmocka_unit_test(sections_roots_and_odd_json_are_read),
        cmocka_unit_test(maps_that_are_foreign_or_malformed_are_refused),
        cmocka_unit_test(only_urls_of_files_give_paths),
        cmocka_unit_test(the_last_comment_counts_unless_it_is_in_a_string),
        cmocka_unit_test(garbage_is_read_within_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
