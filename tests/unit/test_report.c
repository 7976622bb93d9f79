#include "checks.h"

#include "profile_builder.h"
#include "report/amount.h"
#include "report/call_tree.h"
#include "report/columns.h"
#include "report/table.h"

static struct profile *example(void)
{
    struct profile *profile = cpu_profile_new();

    add_named(profile, "a", "walk|walk|main", 3);
    add_named(profile, "a", "hash|walk|main", 2);
    add_named(profile, "b", "hash|main", 4);
    add_named(profile, "a", "main", 1);
    return profile;
}

__attribute__((format(printf, 2, 3))) static void append(char (*text)[512], const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(*text + strlen(*text), sizeof(*text) - strlen(*text), format, args);
    va_end(args);
}

static void assert_table(const struct profile *profile, const char *list, enum table_order order,
                         const char *expected)
{
    AUTO_TABLE struct table table = {0};
    struct table_keys keys;
    char text[512] = "";

    assert_ok(table_keys_parse(list, &keys));
    table_build(profile, &keys, 0, &table);
    table_sort(&table, order);
    VEC_FOR_EACH(row, &table.rows) {
        for (size_t i = 0; i < keys.len; i++)
            append(&text, "%s ", row->cells[i]);
        append(&text, "%d/%d;", (int)row->self, (int)row->total);
    }
    assert_string_equal(text, expected);
}

static void assert_tree(struct call_tree_request request, const char *expected)
{
    AUTO_PROFILE struct profile *profile = example();
    AUTO_CALL_TREE struct call_tree tree = {0};
    char text[512] = "";

    call_tree_build(profile, &request, &tree);
    VEC_FOR_EACH(node, &tree.nodes)
        append(&text, "%u %s %d/%d;", node->depth, node->name, (int)node->self, (int)node->total);
    assert_string_equal(text, expected);
}

TEST(rows_group_by_their_keys_and_recursion_counts_once)
{
    AUTO_PROFILE struct profile *profile = example();

    assert_table(profile, "sym", TABLE_BY_SELF, "hash 6/6;walk 3/5;main 1/10;");
    assert_table(profile, "symbol", TABLE_BY_TOTAL, "main 1/10;hash 6/6;walk 3/5;");
    assert_table(profile, "comm,pid,pod", TABLE_BY_SELF, "a 0 - 6/6;b 0 - 4/4;");
    assert_table(profile, "symbol,process", TABLE_BY_NAME,
                 "hash a 2/2;hash b 4/4;main a 1/6;main b 0/4;walk a 3/5;");
}

TEST(an_empty_stack_still_counts)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();

    assert_table(profile, "symbol", TABLE_BY_SELF, "");
    add_counted(profile, "a", (uint32_t[]){0}, 0, 7);
    assert_table(profile, "dso,symbol,line", TABLE_BY_SELF, "[unknown] [unknown] [unknown] 7/7;");
}

TEST(bad_key_lists_are_refused)
{
    struct table_keys keys;

    assert_fails(table_keys_parse("comm,,dso", &keys), "empty");
    assert_fails(table_keys_parse("sym,function", &keys), "twice");
    assert_fails(table_keys_parse("a,b,c,d,e,f,g,h,i", &keys), "more than 8");
}

TEST(trees_hold_each_sample_once_at_their_root)
{
    assert_tree((struct call_tree_request){0},
                "0 main 1/10;1 walk 0/5;2 walk 3/3;2 hash 2/2;1 hash 4/4;");
    assert_tree((struct call_tree_request){.function = "walk"},
                "0 walk 0/5;1 walk 3/3;1 hash 2/2;");
    assert_tree((struct call_tree_request){.direction = CALL_TREE_CALLERS, .function = "walk"},
                "0 walk 3/5;1 main 3/5;1 walk 3/3;2 main 3/3;");
    assert_tree((struct call_tree_request){.direction = CALL_TREE_CALLERS, .max_depth = 1},
                "0 hash 6/6;0 walk 3/3;0 main 1/1;");
    assert_tree((struct call_tree_request){.min_percent = 40},
                "0 main 1/10;1 walk 0/5;1 hash 4/4;");
    assert_tree((struct call_tree_request){.function = "absent"}, "");
}

static void assert_fit(const char *text, size_t width, enum column_cut cut, const char *expected)
{
    AUTO_FREE char *shown = column_fit(text, width, cut);

    assert_string_equal(shown, expected);
}

TEST(columns_count_cells_and_hold_no_escape)
{
    assert_int_equal(column_width("関数e\xcc\x81"), 5);
    assert_fit("a\033[2J", 6, COLUMN_KEEP_START, "a?[2J ");
    assert_fit("関数関数", 6, COLUMN_KEEP_START, "関... ");
    assert_fit("src/base/text.c", 9, COLUMN_KEEP_END, "...text.c");
    assert_fit("関数", 1, COLUMN_KEEP_END, " ");
    assert_fit("abc", 0, COLUMN_KEEP_START, "");
}

TEST(amounts_are_in_their_units)
{
    assert_string_equal(amount_text(1250000000, "nanoseconds").text, "1.25 s");
    assert_string_equal(amount_text(-3072, "kilobytes").text, "-3.00 MiB");
    assert_string_equal(amount_text(999, "bytes").text, "999 B");
    assert_string_equal(amount_text(1234567, "count").text, "1234567");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_group_by_their_keys_and_recursion_counts_once),
        cmocka_unit_test(an_empty_stack_still_counts),
        cmocka_unit_test(bad_key_lists_are_refused),
        cmocka_unit_test(trees_hold_each_sample_once_at_their_root),
        cmocka_unit_test(columns_count_cells_and_hold_no_escape),
        cmocka_unit_test(amounts_are_in_their_units),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
