#include "checks.h"

#include "base/text.h"
#include "heap_builder.h"
#include "profile/frames.h"
#include "profile/owners.h"
#include "profile/values.h"
#include "report/table.h"

#define SCRIPT "script"
#define BUILT_IN "script with no file"

struct frame {
    const char *path; /* SCRIPT or BUILT_IN for a runtime's frame; NULL for a marker */
    const char *name;
};

static void add_stack(struct profile *profile, const struct frame *frames)
{
    uint32_t locations[8];
    size_t count = 0;

    for (; frames->name; frames++, count++) {
        bool is_script = frames->path && text_starts_with(frames->path, SCRIPT);
        struct profile_mapping mapping = {
            .path = profile_add_string(profile, frames->path ? frames->path : ""),
            .limit = 1,
            .file_offset = is_script ? FRAME_RUNTIME_CPYTHON : 0,
        };
        struct profile_function function = {0};
        enum frame_kind kind = frames->path ? FRAME_NATIVE : FRAME_MARKER;

        locations[count] = profile_add_location(profile, profile_add_mapping(profile, &mapping), 0,
                                                is_script ? FRAME_INTERPRETED : kind);
        function.name = profile_add_string(profile, frames->name);
        if (is_script && strcmp(frames->path, BUILT_IN) != 0)
            function.filename = profile_add_string(profile, "app.py");
        profile_set_lines(
            profile, locations[count],
            &(struct profile_line){.function = profile_add_function(profile, &function)}, 1);
    }
    profile_add_sample(profile,
                       (struct profile_sample){profile_add_stack(profile, locations, count), 0},
                       (int64_t[]){1, 1, 1, 1, 1, 1});
}

static void assert_self(const char *type, const struct frame *frames, const char *expected)
{
    AUTO_PROFILE struct profile *profile = heap_profile_new(true);
    const struct table_keys keys = {.items = {{.kind = TABLE_KEY_SYMBOL}}, .len = 1};
    AUTO_TABLE struct table table = {0};
    size_t value;

    add_stack(profile, frames);
    assert_null(profile_value_index(profile, type, &value));
    table_build(profile, &keys, value, &table);
    table_sort(&table, TABLE_BY_SELF);
    assert_string_equal(table.rows.items[0].cells[0], expected);
    VEC_FOR_EACH(row, &table.rows) {
        assert_int_equal(row->self, row == table.rows.items);
        assert_int_equal(row->total, 1);
    }
}

TEST(memory_belongs_to_the_caller_of_the_standard_library_and_time_does_not)
{
    const struct frame frames[] = {
        {"/lib/libc.so.6", "strdup"},
        {"/app", "std::sort"},
        {"/app", "keep"},
        {"/app", "main"},
        {0},
    };

    assert_self(TYPE_INUSE_SPACE, frames, "keep");
    assert_self(TYPE_ALLOC_OBJECTS, frames, "keep");
    assert_self("cpu", frames, "strdup");
}

TEST(a_script_owns_what_its_interpreter_allocates_but_not_what_an_extension_does)
{
    const struct frame frames[] = {
        {"/ext.so", "cache"}, {"/python", "call"}, {SCRIPT, "handle"}, {"/python", "run"}, {0},
    };

    assert_self(TYPE_INUSE_SPACE, frames, "cache");
    assert_self(TYPE_INUSE_SPACE, frames + 1, "handle");
}

TEST(a_built_in_function_is_passed_over_but_a_frame_with_no_name_is_not)
{
    const struct frame named[] = {{BUILT_IN, "str_repeat"}, {SCRIPT, "keep"}, {0}};
    const struct frame unnamed[] = {{BUILT_IN, FRAME_NAME_UNKNOWN}, {SCRIPT, "keep"}, {0}};
    const struct frame alone[] = {{BUILT_IN, "str_repeat"}, {"/php", "main"}, {0}};

    assert_self(TYPE_INUSE_SPACE, named, "keep");
    assert_self(TYPE_INUSE_SPACE, unnamed, FRAME_NAME_UNKNOWN);
    assert_self(TYPE_INUSE_SPACE, alone, "str_repeat");
}

TEST(the_leaf_owns_a_stack_that_has_no_frame_of_the_program)
{
    const struct frame cut[] = {{"/lib/libc.so.6", "strdup"}, {NULL, "[truncated]"}, {0}};
    const struct frame whole[] = {{"/lib/libc.so.6", "tls"}, {"/lib/libc.so.6", "clone"}, {0}};

    assert_self(TYPE_INUSE_SPACE, cut, "strdup");
    assert_self(TYPE_INUSE_SPACE, whole, "tls");
}

TEST(a_rust_method_belongs_to_the_crate_of_its_type)
{
    assert_true(owner_name_is_standard("<alloc::vec::Vec<app::Row> as app::Fill>::fill", ""));
    assert_true(owner_name_is_standard("<u8 as alloc::vec::SpecFromElem>::from_elem", ""));
    assert_true(owner_name_is_standard("<&mut alloc::string::String>::push", ""));
    assert_false(owner_name_is_standard("<app::Row as core::clone::Clone>::clone", ""));
    assert_false(owner_name_is_standard("<u8 as app::Fill>::fill", ""));
    assert_false(owner_name_is_standard("<", ""));
}

TEST(core_is_standard_in_rust_alone)
{
    assert_true(owner_name_is_standard("core::load", "_ZN4core4load17h0123456789abcdefE"));
    assert_false(owner_name_is_standard("core::load", "_ZN4core4loadEv"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_belongs_to_the_caller_of_the_standard_library_and_time_does_not),
        cmocka_unit_test(
            a_script_owns_what_its_interpreter_allocates_but_not_what_an_extension_does),
        cmocka_unit_test(a_built_in_function_is_passed_over_but_a_frame_with_no_name_is_not),
        cmocka_unit_test(the_leaf_owns_a_stack_that_has_no_frame_of_the_program),
        cmocka_unit_test(a_rust_method_belongs_to_the_crate_of_its_type),
        cmocka_unit_test(core_is_standard_in_rust_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
