#include "checks.h"

#include <zstd.h>

#include "cli/inputs.h"
#include "format/formats.h"
#include "format/input.h"
#include "format/pprof/pprof_reader.h"
#include "io/unpack.h"
#include "profile/frames.h"
#include "profile_builder.h"

#define DECODE(literal, out) decode(literal, sizeof(literal) - 1, out)
#define STRINGS "\x32\x00\x32\x01n\x32\x02\xffx"
#define SAMPLE_TYPE "\x0a\x02\x08\x01"

static struct error *decode(const void *data, size_t len, struct profile **out)
{
    AUTO_BYTES struct bytes content = {0};

    VEC_APPEND(&content, data, len);
    return input_decode(&content, out);
}

/* Sample N has the count N + 1. */
static struct profile *random_profile(uint64_t seed, int64_t samples)
{
    static const char *const paths[] = {"/bin/app", KERNEL_MAPPING_NAME "_text",
                                        ANONYMOUS_MAPPING_NAME, INTERPRETED_MAPPING_NAME};
    static const enum frame_kind kinds[] = {FRAME_NATIVE, FRAME_KERNEL, FRAME_JIT,
                                            FRAME_INTERPRETED};
    struct profile *profile = cpu_profile_new();

    profile->drop_frames = profile_add_string(profile, "drop");
    VEC_PUSH(&profile->comments, profile_add_string(profile, "comment"));
    for (size_t i = 0; i < ARRAY_LEN(paths); i++)
        profile_add_mapping(
            profile, &(struct profile_mapping){.limit = UINT64_MAX,
                                               .path = profile_add_string(profile, paths[i])});
    for (int64_t count = 1; count <= samples; count++) {
        uint32_t stack[6];
        size_t depth = 1 + random_next(&seed) % ARRAY_LEN(stack);

        for (size_t i = 0; i < depth; i++) {
            uint32_t which = (uint32_t)(random_next(&seed) % ARRAY_LEN(paths));
            AUTO_FREE char *name = xasprintf("f%u", (unsigned)(random_next(&seed) % 99));

            stack[i] = profile_add_location(profile, which + 1, seed >> seed % 64, kinds[which]);
            profile_set_name(profile, stack[i], name);
        }
        add_counted(profile, count % 2 ? "odd" : "even", stack, depth, count);
    }
    return profile;
}

TEST(random_profiles_come_back_as_they_were_written)
{
    AUTO_PROFILE struct profile *written = random_profile(7, 2000);
    AUTO_PROFILE struct profile *read = NULL;
    AUTO_VEC struct frame_names names = {0}, old_names = {0};

    assert_ok(format_write_file(format_by_name("pprof"), written, NULL, "out"));
    assert_ok(
        input_read("out", &(struct input_options){.notices = &(struct notice_sink){0}}, &read));
    assert_ok(profile_check(read));
    assert_int_equal(profile_sample_count(read), 2000);
    assert_string_equal(profile_string(read, read->drop_frames), "drop");
    assert_string_equal(profile_string(read, read->comments.items[0]), "comment");
    for (uint32_t index = 0; index < 2000; index++) {
        int64_t count = profile_values(read, index)[0];
        struct profile_sample now = profile_sample(read, index);
        struct profile_sample old = profile_sample(written, (uint32_t)count - 1);

        assert_string_equal(
            profile_string(read, profile_find_label(read, now.labels, "comm")->text),
            count % 2 ? "odd" : "even");
        assert_int_equal(profile_find_label(read, now.labels, "pid")->unit, 0);
        frames_of_stack(read, now.stack, &names);
        frames_of_stack(written, old.stack, &old_names);
        assert_int_equal(names.len, old_names.len);
        for (size_t i = 0; i < names.len; i++) {
            struct profile_location a =
                read->locations.items[profile_stack(read, now.stack).locations[i]];
            struct profile_location b =
                written->locations.items[profile_stack(written, old.stack).locations[i]];

            assert_string_equal(frames_text(read, names.items[i]),
                                frames_text(written, old_names.items[i]));
            assert_int_equal(a.address, b.address);
            assert_int_equal(a.kind, b.kind);
        }
    }
}

TEST(any_order_sparse_ids_unpacked_and_unknown_fields_are_read)
{
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_VEC struct frame_names names = {0};

    assert_ok(DECODE("\xfd\x01wxyz"                     /* an unknown field */
                     "\x12\x12\x08\x63\x08\x63\x10\x05" /* a sample, with one label key twice */
                     "\x1a\x04\x08\x01\x18\x01\x1a\x04\x08\x01\x18\x02"
                     "\x22\x06\x22\x02\x08\x4d\x08\x63" /* location 99 */
                     "\x2a\x04\x08\x4d\x10\x02"         /* function 77 */
                     STRINGS SAMPLE_TYPE,
                     &profile));
    assert_ok(profile_check(profile));
    assert_int_equal(profile_values(profile, 0)[0], 5);
    assert_int_equal(profile_labels(profile, profile_sample(profile, 0).labels).len, 2);
    frames_of_stack(profile, profile_sample(profile, 0).stack, &names);
    assert_int_equal(names.len, 2);
    assert_string_equal(frames_text(profile, names.items[0]), "\xef\xbf\xbdx");
}

TEST(errors_name_the_place_and_the_cause)
{
    AUTO_PROFILE struct profile *profile = NULL;

    assert_fails(DECODE("", &profile), "empty");
    assert_fails(DECODE("main;run\n", &profile), "does not start like");
    assert_fails(DECODE(STRINGS "\x12\x02\x10\x05", &profile),
                 "sample at byte 9: the profile has no sample types");
    assert_fails(DECODE(STRINGS SAMPLE_TYPE "\x12\x04\x08\x07\x10\x05", &profile), "location 7");
    assert_fails(DECODE(STRINGS "\x22\x02\x08\x07\x22\x02\x08\x07", &profile), "used twice");
    assert_fails(DECODE(STRINGS "\x0a\x02\x08\x09", &profile), "string 9 does not exist");
    assert_fails(DECODE(STRINGS "\x48\x01\x48\x02", &profile), "several profiles");
    assert_fails(DECODE(STRINGS "\x12\x7f", &profile), "byte 9 of 11 is cut short");
}

TEST(the_limit_on_comments_holds_across_fields)
{
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_BYTES struct bytes content = {0};

    VEC_APPEND(&content, STRINGS, sizeof(STRINGS) - 1);
    for (int i = 0; i <= PPROF_MAX_COMMENTS; i++)
        VEC_APPEND(&content, "\x68\x01", 2);
    assert_fails(decode(content.items, content.len, &profile), "limit of 65536 comments");
    assert_ok(decode(content.items, content.len - 2, &profile));
}

TEST(the_limit_on_frames_counts_inlined_ones)
{
    static const char head[] =
        STRINGS SAMPLE_TYPE "\x2a\x04\x08\x01\x10\x01" /* function 1 */
                            "\x22\x82\x08\x08\x01";    /* location 1, with 256 lines */

    for (uint8_t over = 0; over < 2; over++) {
        AUTO_PROFILE struct profile *profile = NULL;
        AUTO_BYTES struct bytes content = {0};
        const uint8_t sample[] = {0x12, 0x85 + over, 2, 0x10, 1, 0x0a, 0x80 + over, 2};

        VEC_APPEND(&content, head, sizeof(head) - 1);
        for (int i = 0; i < 256; i++)
            VEC_APPEND(&content, "\x22\x02\x08\x01", 4);
        VEC_APPEND(&content, sample, sizeof(sample));
        for (int i = 0; i < 256 + over; i++)
            VEC_PUSH(&content, 1);
        if (over)
            assert_fails(decode(content.items, content.len, &profile),
                         "65536 frames, with inlined");
        else
            assert_ok(decode(content.items, content.len, &profile));
    }
}

TEST(zstd_is_read_unless_it_is_cut_short_or_a_bomb)
{
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_FREE uint8_t *zeros = xcalloc(MIB, 1);
    AUTO_BYTES struct bytes bomb = {0};
    uint8_t packed[256];
    size_t len = ZSTD_compress(packed, sizeof(packed), STRINGS, sizeof(STRINGS) - 1, 1);

    assert_fails(decode(packed, len - 1, &profile), "cut short");
    assert_ok(decode(packed, len, &profile));
    assert_int_equal(profile->sample_types.len, 1);
    len = ZSTD_compress(packed, sizeof(packed), zeros, MIB, 1);
    for (int i = 0; i < 10000; i++)
        VEC_APPEND(&bomb, packed, len);
    assert_fails(unpack_in_place(&bomb), "bomb");
}

TEST(a_damaged_profile_is_refused_or_sound)
{
    AUTO_PROFILE struct profile *written = random_profile(8, 10);
    AUTO_BYTES struct bytes plain = {0};
    uint64_t seed = 9;
    int refused = 0;

    assert_ok(format_write_file(format_by_name("pprof"), written, NULL, "out"));
    assert_ok(file_read("out", MIB, &plain));
    assert_ok(unpack_in_place(&plain));
    for (int round = 0; round < 5000; round++) {
        AUTO_FREE uint8_t *copy = xmemdup(plain.items, plain.len);
        AUTO_PROFILE struct profile *read = NULL;

        for (int i = 0; i <= round % 3; i++) {
            size_t at = random_next(&seed) % plain.len;

            copy[at] = (uint8_t)random_next(&seed);
        }

        AUTO_ERROR struct error *error =
            decode(copy, round % 9 ? plain.len : seed % plain.len, &read);

        refused += error != NULL;
        if (!error)
            assert_ok(profile_check(read));
    }
    assert_in_range(refused, 1000, 4900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(random_profiles_come_back_as_they_were_written),
        cmocka_unit_test(any_order_sparse_ids_unpacked_and_unknown_fields_are_read),
        cmocka_unit_test(errors_name_the_place_and_the_cause),
        cmocka_unit_test(the_limit_on_comments_holds_across_fields),
        cmocka_unit_test(the_limit_on_frames_counts_inlined_ones),
        cmocka_unit_test(zstd_is_read_unless_it_is_cut_short_or_a_bomb),
        IN_SCRATCH(a_damaged_profile_is_refused_or_sound),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
