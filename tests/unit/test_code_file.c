#include <stdio.h>
#include <sys/mman.h>

#include "checks.h"
#include "runtime/jit/code_file.h"

#define AUTO_CODE_FILE AUTO(code_file_free)

static struct code_file open_file(const struct code_format *format, struct code_files *shared)
{
    return (struct code_file){
        .format = format, .shared = shared, .label = xstrdup("f"), .fd = memfd_create("f", 0)};
}

static void append(struct code_file *file, const void *data, size_t len, uint64_t now_ns)
{
    assert_ok(fd_write_all(file->fd, data, len));
    do
        code_file_poll(file, now_ns);
    while (file->is_behind);
}

static void append_text(struct code_file *file, const char *text, uint64_t now_ns)
{
    append(file, text, strlen(text), now_ns);
}

static void assert_name(const struct code_file *file, uint64_t address, uint64_t time_ns,
                        const char *expected)
{
    AUTO_JIT_NAME struct jit_name name = {0};
    const struct code_body *body = code_file_find(file, address, time_ns);
    bool is_named = body && file->format->describe(file, body, address, &name);

    assert_string_equal(is_named ? name.function : "", expected);
}

TEST(the_index_agrees_with_a_plain_search)
{
    struct code_index index = {0};
    uint64_t seed = 1;

    for (uint32_t i = 0; i < 2000; i++) {
        struct code_body body = {.start = random_next(&seed) % MIB, .born_ns = i / 10};

        body.len = 1 + (uint32_t)(random_next(&seed) % (4U << i % 14));
        code_index_add(&index, body);
    }
    for (int i = 0; i < 2000; i++) {
        uint64_t address = random_next(&seed) % MIB;
        uint64_t time_ns = random_next(&seed) % 200;
        const struct code_body *expected = NULL;

        VEC_FOR_EACH(body, &index.bodies) {
            if (address - body->start < body->len &&
                (!expected || body->born_ns <= time_ns || body->born_ns == expected->born_ns))
                expected = body;
        }
        assert_ptr_equal(code_index_find(&index, address, time_ns), expected);
    }
    code_index_free(&index);
}

TEST(half_a_line_counts_once_it_is_whole)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);

    append_text(&map, "100 10 old\r\n\n100 8 ne", 10);
    assert_name(&map, 0x100, 15, "old");
    append_text(&map, "w one\n", 20);
    assert_name(&map, 0x100, 5, "old");
    assert_name(&map, 0x107, 15, "new one");
    assert_name(&map, 0x108, 15, "old");
    assert_name(&map, 0x110, 15, "");
    assert_int_equal(shared.warning_count, 0);
}

TEST(a_map_that_is_written_anew_is_read_anew)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);

    append_text(&map, "100 10 first\n", 10);
    lseek(map.fd, 0, SEEK_SET);
    append_text(&map, "200 10 other\n300 10 more\n", 20);
    assert_name(&map, 0x100, 30, "");
    assert_name(&map, 0x200, 30, "other");
    assert_int_equal(shared.body_count, 3);
}

static bool is_ambiguous(const struct code_file *file, uint64_t address, uint64_t first_ns,
                         uint64_t last_ns)
{
    return code_file_is_ambiguous(file, code_file_find(file, address, last_ns), address, first_ns);
}

/* Each line is written at a known time, and found at the next look. */
TEST(a_name_is_the_true_one_unless_a_change_lies_between_the_same_looks)
{
    enum {
        END_NS = 2000,
        LOOK_NS = 10
    };
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);
    char truth[END_NS] = {'a'};
    bool has_change[END_NS / LOOK_NS] = {false};
    uint64_t seed = 1;

    append_text(&map, "100 10 a\n", 0);
    for (size_t now = 1; now < END_NS; now++) {
        truth[now] = truth[now - 1];
        if (!(random_next(&seed) % 20)) {
            truth[now] = (char)('a' + random_next(&seed) % 3);
            has_change[now / LOOK_NS] |= truth[now] != truth[now - 1];
            dprintf(map.fd, "100 %d %c\n", now % 2 ? 10 : 1000, truth[now]);
        }
        if (now % LOOK_NS == LOOK_NS - 1)
            code_file_poll(&map, now + 1);
    }
    for (size_t time = 0; time < END_NS; time++) {
        assert_int_equal(is_ambiguous(&map, 0x100, time, time), has_change[time / LOOK_NS]);
        if (!has_change[time / LOOK_NS])
            assert_name(&map, 0x100, time, (char[]){truth[time], '\0'});
    }
}

TEST(an_address_whose_name_differs_between_two_dumps_is_ambiguous_between_them)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);

    append_text(&map, "100 10 old\n200 10 same\n", 10);
    lseek(map.fd, 0, SEEK_SET);
    append_text(&map, "200 10 same\n100 10 newer\n300 10 more\n", 20);
    assert_true(is_ambiguous(&map, 0x100, 15, 15));
    assert_true(is_ambiguous(&map, 0x100, 15, 25));
    assert_false(is_ambiguous(&map, 0x100, 20, 25));
    assert_false(is_ambiguous(&map, 0x200, 5, 25));
    assert_false(is_ambiguous(&map, 0x300, 5, 25));
}

TEST(what_follows_half_a_line_may_have_waited_in_a_buffer_since)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);

    append_text(&map, "100 10 old\n200 10 kept\n300 1", 10);
    code_file_poll(&map, 20);
    code_file_poll(&map, 30);
    append_text(&map, "0 other\n100 10 new\n", 40);
    assert_false(is_ambiguous(&map, 0x100, 5, 5));
    assert_true(is_ambiguous(&map, 0x100, 15, 15));
    assert_false(is_ambiguous(&map, 0x100, 40, 40));
    assert_false(is_ambiguous(&map, 0x200, 15, 40));
}

TEST(past_the_limit_the_newest_entries_stay)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file map = open_file(&perf_map_format, &shared);

    for (uint64_t i = 0; i <= CODE_FILE_MAX_BODIES; i++)
        code_file_add(&map, (struct code_body){.start = 64 * i, .len = 64});
    assert_null(code_file_find(&map, 0, 0));
    assert_non_null(code_file_find(&map, 64 * CODE_FILE_MAX_BODIES, 0));
    assert_int_equal(shared.body_count, CODE_FILE_MAX_BODIES / 2 + 1);
    assert_int_equal(shared.warning_count, 1);
}

/* The header; lines for 0x100; "f" loaded there at time 5; moved to 0x200 at time 9. */
static const uint32_t dump[] = {
    0x4a695444, 1,   40, 62, 0,   1, 0,  0, 0,     0, 2,     52,    5,     0,     0x100, 0,  1, 0,
    0x100,      0,   7,  0,  'a', 0, 60, 5, 0,     1, 1,     0x100, 0,     0x100, 0,     16, 0, 0,
    0,          'f', 1,  64, 9,   0, 1,  1, 0x200, 0, 0x100, 0,     0x200, 0,     16,    0,  0, 0,
};

TEST(a_jitdump_may_arrive_a_byte_at_a_time)
{
    struct code_files shared = {0};
    AUTO_CODE_FILE struct code_file file = open_file(&jitdump_format, &shared);

    for (size_t i = 0; i < sizeof(dump); i++)
        append(&file, (const uint8_t *)dump + i, 1, 100);
    assert_name(&file, 0x100, 4, "");
    assert_name(&file, 0x100, 5, "f");
    assert_name(&file, 0x200, 8, "");
    assert_name(&file, 0x100, 9, "");
    assert_name(&file, 0x20f, 9, "f");
    assert_int_equal(shared.warning_count, 0);
}

TEST(a_damaged_jitdump_gives_at_most_one_warning)
{
    uint64_t seed = 1;

    for (int round = 0; round < 3000; round++) {
        struct code_files shared = {0};
        AUTO_CODE_FILE struct code_file file = open_file(&jitdump_format, &shared);
        AUTO_FREE uint8_t *damaged = xmemdup(dump, sizeof(dump));

        for (int i = 0; i < 3; i++) {
            uint64_t random = random_next(&seed);

            damaged[random % sizeof(dump)] = (uint8_t)(random >> 32);
        }
        append(&file, damaged, sizeof(dump), 100);
        VEC_FOR_EACH(body, &file.reading.index.bodies) {
            AUTO_JIT_NAME struct jit_name name = {0};

            if (jitdump_format.describe(&file, body, body->start, &name))
                assert_true(*name.function);
        }
        assert_true(shared.warning_count <= 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_index_agrees_with_a_plain_search),
        cmocka_unit_test(half_a_line_counts_once_it_is_whole),
        cmocka_unit_test(a_map_that_is_written_anew_is_read_anew),
        cmocka_unit_test(a_name_is_the_true_one_unless_a_change_lies_between_the_same_looks),
        cmocka_unit_test(an_address_whose_name_differs_between_two_dumps_is_ambiguous_between_them),
        cmocka_unit_test(what_follows_half_a_line_may_have_waited_in_a_buffer_since),
        cmocka_unit_test(past_the_limit_the_newest_entries_stay),
        cmocka_unit_test(a_jitdump_may_arrive_a_byte_at_a_time),
        cmocka_unit_test(a_damaged_jitdump_gives_at_most_one_warning),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
