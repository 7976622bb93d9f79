#include "checks.h"

#include <zlib.h>

#include "format/formats.h"
#include "profile.pb-c.h"
#include "profile_builder.h"

typedef Perftools__Profiles__Profile PbProfile;

static void decoded_release(PbProfile **decoded)
{
    perftools__profiles__profile__free_unpacked(*decoded, NULL);
}

static PbProfile *write_and_decode(const struct profile *profile)
{
    AUTO_FREE uint8_t *plain = xcalloc(4 * MIB, 1);

    assert_ok(format_write_file(format_by_name("pprof"), profile, NULL, "out"));

    gzFile file = gzopen("out", "r");
    int len = gzread(file, plain, 4 * MIB);

    assert_false(gzdirect(file));
    assert_int_equal(gzclose(file), Z_OK);

    PbProfile *decoded = perftools__profiles__profile__unpack(NULL, (size_t)len, plain);

    assert_non_null(decoded);
    assert_string_equal(decoded->string_table[0], "");
    return decoded;
}

static uint32_t add_frame(struct profile *profile, const char *path, const char *name,
                          enum frame_kind kind)
{
    uint32_t mapping = profile_add_mapping(
        profile,
        &(struct profile_mapping){.limit = 4096, .path = profile_add_string(profile, path)});
    uint32_t location = profile_add_location(profile, mapping, 16, kind);
    uint32_t string = profile_add_string(profile, name);
    struct profile_line line = {
        .function = profile_add_function(
            profile, &(struct profile_function){.name = string, .system_name = string})};

    profile_set_lines(profile, location, &line, 1);
    return location;
}

TEST(the_program_comes_first_and_unused_entries_are_left_out)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    uint32_t stack[3];

    add_frame(profile, "/bin/unused", "unused", FRAME_NATIVE);
    stack[0] = add_frame(profile, KERNEL_MAPPING_NAME, "schedule", FRAME_KERNEL);
    stack[1] = add_frame(profile, "/lib/libc.so.6", "List<int>::add", FRAME_NATIVE);
    stack[2] = add_frame(profile, "/bin/app", "main", FRAME_NATIVE);
    add_counted(profile, "app", stack, 3, 1);

    AUTO(decoded_release) PbProfile *out = write_and_decode(profile);

    assert_int_equal(out->n_mapping, 3);
    assert_string_equal(out->string_table[out->mapping[0]->filename], "/bin/app");
    for (size_t i = 0; i < out->n_string_table; i++)
        assert_null(strstr(out->string_table[i], "unused"));
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(out->mapping[i]->id, i + 1);
        assert_int_equal(out->location[i]->id, i + 1);
        assert_int_equal(out->function[i]->id, i + 1);
        assert_true(out->mapping[i]->has_functions);
    }
    assert_int_equal(out->function[1]->system_name, 0);
    assert_int_equal(out->function[2]->system_name, out->function[2]->name);
    assert_string_equal(out->string_table[out->sample[0]->label[1]->num_unit], "pid");
}

TEST(every_random_sample_keeps_its_frames_and_values)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    uint64_t seed = 6;

    for (int64_t count = 1; count <= 5000; count++) {
        uint32_t stack[8];
        size_t depth = 1 + (size_t)count % 8;

        for (size_t i = 0; i < depth; i++)
            stack[i] = profile_add_location(profile, 0, random_next(&seed), FRAME_NATIVE);
        add_counted(profile, count % 3 ? "a" : "b", stack, depth, count);
    }

    AUTO(decoded_release) PbProfile *out = write_and_decode(profile);

    assert_int_equal(out->n_sample, 5000);
    for (size_t i = 0; i < out->n_sample; i++) {
        const Perftools__Profiles__Sample *sample = out->sample[i];
        struct profile_stack stack =
            profile_stack(profile, profile_sample(profile, (uint32_t)sample->value[0] - 1).stack);

        assert_int_equal(sample->value[1], sample->value[0] * PERIOD_NS);
        assert_int_equal(sample->n_location_id, stack.len);
        for (size_t frame = 0; frame < stack.len; frame++)
            assert_int_equal(out->location[sample->location_id[frame] - 1]->address,
                             profile->locations.items[stack.locations[frame]].address);
    }
}

TEST(a_profile_without_samples_is_still_valid)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    AUTO(decoded_release) PbProfile *out = write_and_decode(profile);

    assert_int_equal(out->n_sample_type, 2);
    assert_string_equal(out->string_table[out->default_sample_type], "cpu");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(the_program_comes_first_and_unused_entries_are_left_out),
        IN_SCRATCH(every_random_sample_keeps_its_frames_and_values),
        IN_SCRATCH(a_profile_without_samples_is_still_valid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
