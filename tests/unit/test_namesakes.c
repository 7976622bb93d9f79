#include <stdio.h>

#include "checks.h"
#include "cli/commands/top/history.h"
#include "profile/frames.h"
#include "profile/namesakes.h"
#include "profile_builder.h"
#include "report/comparable.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* One frame. Without a binary it is interpreted. */
struct code {
    const char *name;
    const char *file;
    uint32_t start_line;
    const char *binary;
    const char *symbol;
    uint32_t line;
    const char *build_id;
    const char *comm;
    bool is_inlined;
    int64_t count;
    int64_t pid;
};

#define CODE(...) ((const struct code[]){__VA_ARGS__, {0}})

/* Each frame is a sample of its own. */
static struct profile *profile_of(const struct code *code)
{
    struct profile *profile = cpu_profile_new();

    for (; code->name; code++) {
        struct profile_mapping mapping = {
            .path = profile_add_string(profile, code->binary ?: INTERPRETED_MAPPING_NAME),
            .build_id = profile_add_string(profile, code->build_id ?: "")};
        struct profile_function function = {profile_add_string(profile, code->name),
                                            profile_add_string(profile, code->symbol ?: ""),
                                            profile_add_string(profile, code->file ?: ""),
                                            code->start_line};
        struct profile_function outer = {.name = profile_add_string(profile, "outer")};
        struct profile_line lines[] = {
            {.function = profile_add_function(profile, &function),
             .line = code->line ?: code->start_line},
            {.function = profile_add_function(profile, &outer)},
        };
        uint32_t location =
            profile_add_location(profile, profile_add_mapping(profile, &mapping), 0,
                                 frames_kind_at(profile_string(profile, mapping.path), 0));

        profile_set_lines(profile, location, lines, 1 + code->is_inlined);

        struct profile_label labels[] = {
            {profile_add_string(profile, "comm"), profile_add_string(profile, code->comm ?: "app")},
            {profile_add_string(profile, "pid"), .number = code->pid},
        };
        struct profile_sample sample = {profile_add_stack(profile, &location, 1),
                                        profile_add_labels(profile, labels, ARRAY_LEN(labels))};
        int64_t count = code->count ?: 1;

        profile_add_sample(profile, sample, (int64_t[]){count, count * PERIOD_NS});
    }
    return profile;
}

static void assert_names(const struct profile *profile, const char *expected)
{
    AUTO_VEC struct frame_names names = {0};
    char text[1024] = "";

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        frames_of_stack(profile, profile_sample(profile, i).stack, &names);
        snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%s", i ? ", " : "",
                 frames_text(profile, names.items[0]));
    }
    assert_string_equal(text, expected);
    assert_null(profile_check(profile));
}

static void check_shown(const struct code *code, unsigned shown, const char *expected)
{
    AUTO_PROFILE struct profile *profile = profile_of(code);
    AUTO_NAMESAKES struct namesakes renamed = {0};

    namesakes_find(&(const struct profile *){profile}, 1, NULL, shown, &renamed);
    assert_names(renamed.profiles.items[0], expected);
    for (int round = 0; round < 2; round++) { /* the second changes nothing */
        namesakes_tell_apart(profile, NULL, shown);
        assert_names(profile, expected);
    }
}

static void check(const struct code *code, const char *expected)
{
    check_shown(code, 0, expected);
}

static void check_diff(const struct code *old, const struct code *new, const char *old_names,
                       const char *new_names)
{
    AUTO_PROFILE struct profile *before = profile_of(old);
    AUTO_PROFILE struct profile *after = profile_of(new);

    comparable_rename(before, after);
    assert_names(before, old_names);
    assert_names(after, new_names);
}

TEST(scripts_are_told_apart_by_the_shortest_end_of_their_paths)
{
    check(CODE({"handler", "/app/users.py", 3}, {"handler", "/app/orders.py", 3},
               {"other", "/app/users.py", 9}),
          "handler [users.py], handler [orders.py], other");
    check(CODE({"get", "/app/users/views.py", 3}, {"get", "/app/orders/views.py", 3},
               {"get", "/app/orders/../db.py", 3}, {"get", "/app/./db.py", 3}),
          "get [users/views.py], get [orders/views.py], get [db.py], get [db.py]");
    check(CODE({"<lambda>", "/a.py", 3}, {"<lambda>", "/a.py", 8}),
          "<lambda> [a.py:3], <lambda> [a.py:8]");
    check(CODE({"parse", "/a.py", 3}, {"parse", .binary = "/lib/libxml.so"}),
          "parse [a.py], parse [libxml.so]");
}

TEST(native_code_is_told_apart_by_binary_file_and_symbol)
{
    check(CODE({"run", "/p.c", 3, "/liba.so"}, {"run", "/p.c", 3, "/libb.so"}),
          "run [liba.so], run [libb.so]");
    check(CODE({"run", .binary = "/a/p.so"}, {"run", .binary = "/b/p.so"}),
          "run [a/p.so], run [b/p.so]");
    check(CODE({"step", "/a.c", 3, "/app"}, {"step", "/b.c", 3, "/app"}), "step [a.c], step [b.c]");
    check(CODE({"put", "/m.cc", 3, "/app", "_Z3puti"}, {"put", "/m.cc", 7, "/app", "_Z3putd"},
               {"put", "/m.cc", 7, "/app", "_Z3putd.isra.0"}),
          "put [m.cc:3], put [m.cc:7], put [m.cc:7]");
    check(CODE({"put", NULL, 0, "/app", "_Z3puti"}, {"put", NULL, 0, "/app", "_Z3putd"}),
          "put [_Z3puti], put [_Z3putd]");
    check(CODE({"put", "/m.cc", 3, "/app", "_ZL3puti"}, {"put", "/m.cc", 7, "/app", "put"}),
          "put [m.cc:3], put [m.cc:7]");
}

TEST(one_function_stays_one)
{
    check(CODE({"eval", "/eval.c", 600, "/app"}, {"eval", "/cases.h", 600, "/app", .line = 900},
               {"eval", "/bytecodes.c", 600, "/app", .line = 40}),
          "eval, eval, eval");
    check(CODE({"a::f", "/a.rs", 5, "/app", "_ZN1a1f17h0123456789abcdefE"},
               {"a::f", "/core/macros.rs", 5, "/app", "_ZN1a1f17h0123456789abcdefE", 80}),
          "a::f, a::f");
    check(CODE({"size", "/v.h", 5, "/app", .is_inlined = true}, {"size", "/v.h", 5, "/libx.so"}),
          "size, size");
    check(CODE({"T::~T", NULL, 0, "/app", "_ZN1TD0Ev"}, {"T::~T", NULL, 0, "/app", "_ZN1TD2Ev"}),
          "T::~T, T::~T");
    check(CODE({"os.f", "/os.go", 5, "/app"}, {"os.f", "<autogenerated>", 1, "/app"}),
          "os.f, os.f");
    check(CODE({"f", "/a.c", 5, "/app"}, {"f", NULL, 0, "/app"}, {"f", "??", 0, "/app"}),
          "f, f, f");
    check(CODE({"f", .binary = "/a/libc.so", .build_id = "01"},
               {"f", .binary = "/b/libc.so", .build_id = "01"}),
          "f, f");
    /* A store that spans a release. */
    check(CODE({"f", .binary = "/1/app", .pid = 1}, {"f", .binary = "/2/app", .pid = 2}), "f, f");
    check(CODE({"f", "/a.py", 5, .pid = 1}, {"f", "/a.py", 9, .pid = 2}), "f, f");
    check(CODE({"f", "/a.c", 5, "/app", .build_id = "01"},
               {"f", "/a.c", 9, "/app", .build_id = "02"}),
          "f, f");
}

TEST(what_a_library_s_header_inlines_is_the_library_s_function)
{
    const struct code wrapper = {"read", "/usr/include/bits/unistd.h", 36, "/app",
                                 .is_inlined = true};
    const struct code in_libc = {"read", .binary = "/libc.so.6"};
    const char *header = "/usr/bin/../include/c++/12/ostream";

    check(CODE(wrapper, in_libc), "read, read");
    check(CODE(wrapper, {"read", "io/read.c", 24, "/libc.so.6"}), "read, read");
    check(CODE(wrapper, in_libc, {"read", .binary = KERNEL_MAPPING_NAME}),
          "read, read, read [kernel]");
    check(CODE(wrapper, in_libc, {"read", "/a.py", 3}),
          "read [libc.so.6], read [libc.so.6], read [a.py]");
    check(CODE({"read", "/src/io.h", 36, "/app", .is_inlined = true}, in_libc),
          "read [app], read [libc.so.6]");
    check_diff(CODE({"put", header, 9, "/app", "_Z3putd", .is_inlined = true}),
               CODE({"put", NULL, 0, "/libstdc++.so", "_Z3putd"}), "put", "put");
    check(CODE({"put", header, 9, "/app", "_Z3putd", .is_inlined = true},
               {"put", NULL, 0, "/libstdc++.so", "_Z3puti"}),
          "put [app], put [libstdc++.so]");
}

TEST(the_file_of_line_0_splits_nothing)
{
    check(CODE({"f", "/src/a.h", 0, "/app", .line = 7, .is_inlined = true},
               {"f", "/src/b.h", 0, "/app", .build_id = "01", .is_inlined = true}),
          "f, f");
    check(CODE({"f", "/src/a.c", 0, "/app", .line = 7}, {"f", "/src/b.c", 0, "/app"}), "f, f");
}

TEST(readings_with_and_without_dwarf_agree)
{
    const struct code lines = {"f", "/src/a.c", 3, "/app", .build_id = "01"};
    const struct code global_lines = {"f", "/src/main.c", 9, "/app", .build_id = "01"};
    const struct code symbols = {"f", "a.c", 0, "/app", .build_id = "01"};
    const struct code global = {"f", NULL, 0, "/app", .build_id = "01"};

    check(CODE(lines, global_lines, symbols, global), "f, f, f, f");
    check_diff(CODE(lines, global_lines), CODE(symbols, global), "f, f", "f, f");
    check_diff(CODE({"f", "/src/f.h", 3, "/app"}), CODE(symbols), "f", "f");
    /* Only one of the units was compiled with -g. */
    check(CODE(global_lines, symbols), "f [main.c], f [a.c]");
}

TEST(a_stray_sample_does_not_rename_the_program)
{
    check(CODE({"_start", .binary = "/app"}, {"_start", .binary = "/lib/ld-linux-x86-64.so.2"}),
          "_start, _start [ld-linux-x86-64.so.2]");
    check(CODE({"memset", .binary = "/libc.so.6"}, {"memset", .binary = KERNEL_MAPPING_NAME}),
          "memset, memset [kernel]");
    check(CODE({"<module>", "/app.py", 1, .count = 50}, {"<module>", "/site.py", 1}),
          "<module>, <module> [site.py]");
    check(CODE({"main", .binary = "/a"}, {"main", .binary = "/b"}), "main [a], main [b]");
}

TEST(a_function_with_a_text_past_the_limit_keeps_its_name)
{
    AUTO_FREE char *longest = xasprintf("/%0*d/a.py", 8192 - 6, 0);
    AUTO_FREE char *too_long = xasprintf("/%s", longest);

    check(CODE({"f", longest, 3}, {"f", "/b.py", 3}), "f [a.py], f [b.py]");
    check(CODE({"f", too_long, 3}, {"f", "/b.py", 3}, {"f", "/c.py", 3}), "f, f [b.py], f [c.py]");
    check(CODE({"f", .binary = too_long}, {"f", .binary = "/b"}), "f, f");
}

TEST(what_is_shown_beside_the_name_may_do)
{
    const struct code *two = CODE({"f", "/a.c", 1, "/a", .comm = "a"}, {"f", "/b.c", 1, "/b"});
    const struct code *one = CODE({"f", "/a.c", 1, "/a"}, {"f", "/b.c", 1, "/a"});

    check_shown(two, NAMESAKES_SHOW_PROCESS, "f, f");
    check_shown(two, NAMESAKES_SHOW_DSO, "f, f");
    check_shown(one, NAMESAKES_SHOW_FILE, "f, f");
    check_shown(one, NAMESAKES_SHOW_PROCESS | NAMESAKES_SHOW_DSO, "f [a.c], f [b.c]");
}

TEST(time_that_moves_between_namesakes_is_seen)
{
    check_diff(CODE({"handler", "/app/users.py", 3}), CODE({"handler", "/app/orders.py", 3}),
               "handler [users.py]", "handler [orders.py]");
    check_diff(CODE({"<module>", "/app/main.py", 1}, {"get", "/app/users/views.py", 3}),
               CODE({"<module>", "/app/main.py", 1}, {"get", "/app/orders/views.py", 3}),
               "<module>, get [users/views.py]", "<module>, get [orders/views.py]");
    check_diff(CODE({"run", .binary = "/liba.so"}), CODE({"run", .binary = "/libb.so"}),
               "run [liba.so]", "run [libb.so]");
    check_diff(CODE({"put", "/m.cc", 3, "/app", "_Z3puti"}),
               CODE({"put", "/m.cc", 7, "/app", "_Z3putd"}), "put [m.cc:3]", "put [m.cc:7]");
}

TEST(a_function_matches_itself_in_another_build)
{
    check_diff(CODE({"step", "/v1/a.c", 3, "/v1/app-old"}, {"step", "/v1/b.c", 3, "/v1/app-old"}),
               CODE({"step", "/v2/b.c", 9, "/v2/app-new"}), "step [a.c], step [b.c]", "step [b.c]");
    check_diff(CODE({"f", .binary = "/lib/libz.so.1.2"}), CODE({"f", .binary = "/opt/libz.so.1.3"}),
               "f", "f");
    check_diff(CODE({"main", "/old.c", 9, "/old"}, {"f", "/old.c", 3, "/old"}),
               CODE({"main", "/new.c", 9, "/new"}, {"f", "/new.c", 4, "/new"}), "main, f",
               "main, f");
    check_diff(CODE({"<module>", "/app/m.py", 1}, {"get", "/app/lib/http-1.2/api.py", 3}),
               CODE({"<module>", "/app/m.py", 1}, {"get", "/app/lib/http-1.3/api.py", 5}),
               "<module>, get", "<module>, get");
    check_diff(CODE({"f", "/a.py", 10}, {"f", "/a.py", 20}),
               CODE({"f", "/a.py", 20}, {"f", "/a.py", 30}), "f [a.py:20], f [a.py:30]",
               "f [a.py:20], f [a.py:30]");
    check_diff(CODE({"f", "/a.py", 10}, {"f", "/a.py", 50}), CODE({"f", "/a.py", 53}),
               "f [a.py:10], f [a.py:53]", "f [a.py:53]");
    check_diff(CODE({"put", "/m.cc", 3, "/app", "_Z3puti"}),
               CODE({"put", "/m.cc", 3, "/app", "_Z3putib"}), "put", "put");
    check_diff(CODE({"put", NULL, 0, "/app", "_Z3puti"}, {"put", NULL, 0, "/app", "_Z3putd"}),
               CODE({"put.cold", NULL, 0, "/app", "_Z3putd.cold"}), "put [_Z3puti], put [_Z3putd]",
               "put [_Z3putd]");
}

TEST(a_side_that_cannot_tell_them_apart_is_compared_with_their_sum)
{
    check_diff(CODE({"f", .binary = "/app"}),
               CODE({"f", "/a.c", 3, "/app"}, {"f", "/b.c", 3, "/app"}), "f", "f, f");
    check_diff(CODE({"f", .binary = ""}),
               CODE({"f [a.c]", .binary = ""}, {"f [b.c]", .binary = ""}), "f", "f, f");
}

/* Only the older period has the function of users.py, and the newer one that of orders.py. */
TEST(top_names_a_function_alike_in_every_period)
{
    struct top_history history = {0};
    AUTO(top_rows_free) struct top_rows rows = {0};
    const struct top_query query = {.kind = TOP_FUNCTIONS};

    top_history_add(&history, profile_of(CODE({"handler", "/users.py", 3})));
    top_history_sum(&history, &query, &rows);
    assert_string_equal(rows.list.items[0].name, "handler");
    top_history_add(&history, profile_of(CODE({"handler", "/orders.py", 3})));
    top_history_sum(&history, &query, &rows);
    assert_int_equal(rows.list.len, 2);
    assert_string_equal(rows.list.items[0].name, "handler [orders.py]");
    assert_string_equal(rows.list.items[1].name, "handler [users.py]");
    top_history_free(&history);
}

TEST(top_gives_a_bare_name_only_its_own_callers)
{
    struct top_history history = {0};
    AUTO(top_rows_free) struct top_rows rows = {0};
    const struct top_query query = {.kind = TOP_CALLERS, .chain = {"memset"}, .chain_len = 1};

    top_history_add(&history, profile_of(CODE({"memset", .binary = "/libc.so.6", .count = 3},
                                              {"memset", .binary = KERNEL_MAPPING_NAME})));
    top_history_sum(&history, &query, &rows);
    assert_true(rows.chain_sum == 0.75 * rows.sum);
    top_history_free(&history);
}

/* Two builds in different folders, with every function moved down by an edit. */
TEST(names_agree_exactly_where_functions_do)
{
    enum {
        FRAMES = 12
    };
    static const char *const files[2][3] = {{"/old/a.c", "/old/x/b.c", "/old/y/b.c"},
                                            {"/new/a.c", "/new/x/b.c", "/new/y/b.c"}};
    static const char *const binaries[2][2] = {{"/old/app", "/old/libq.so.1"},
                                               {"/new/app", "/new/libq.so.2"}};

    for (uint64_t seed = 1, round = 0; round < 300; round++) {
        struct code code[2][FRAMES + 1] = {0};
        uint32_t kinds[FRAMES];

        for (size_t i = 0; i < FRAMES; i++) {
            uint32_t kind = kinds[i] = (uint32_t)(random_next(&seed) % 24);

            for (uint32_t side = 0; side < 2; side++)
                code[side][i] =
                    (struct code){kind & 1 ? "f" : "g", files[side][kind / 8],
                                  (kind & 2 ? 10 : 20) + 7 * side, binaries[side][(kind & 4) != 0]};
        }

        AUTO_PROFILE struct profile *before = profile_of(code[0]);
        AUTO_PROFILE struct profile *after = profile_of(code[1]);

        comparable_rename(before, after);
        for (size_t i = 0; i < (size_t)FRAMES * FRAMES; i++) {
            size_t a = i / FRAMES, b = i % FRAMES;
            uint32_t old = profile_function(before, before->lines.items[a].function)->name;
            uint32_t new = profile_function(after, after->lines.items[b].function)->name;

            assert_int_equal(!strcmp(profile_string(before, old), profile_string(after, new)),
                             kinds[a] == kinds[b]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scripts_are_told_apart_by_the_shortest_end_of_their_paths),
        cmocka_unit_test(native_code_is_told_apart_by_binary_file_and_symbol),
        cmocka_unit_test(one_function_stays_one),
        cmocka_unit_test(what_a_library_s_header_inlines_is_the_library_s_function),
        cmocka_unit_test(the_file_of_line_0_splits_nothing),
        cmocka_unit_test(readings_with_and_without_dwarf_agree),
        cmocka_unit_test(a_stray_sample_does_not_rename_the_program),
        cmocka_unit_test(a_function_with_a_text_past_the_limit_keeps_its_name),
        cmocka_unit_test(what_is_shown_beside_the_name_may_do),
        cmocka_unit_test(time_that_moves_between_namesakes_is_seen),
        cmocka_unit_test(a_function_matches_itself_in_another_build),
        cmocka_unit_test(a_side_that_cannot_tell_them_apart_is_compared_with_their_sum),
        cmocka_unit_test(top_names_a_function_alike_in_every_period),
        cmocka_unit_test(top_gives_a_bare_name_only_its_own_callers),
        cmocka_unit_test(names_agree_exactly_where_functions_do),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
