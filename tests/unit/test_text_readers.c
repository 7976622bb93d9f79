#include "checks.h"
#include "format/text/text_input.h"

#include "format/formats.h"
#include "format/input.h"
#include "profile/subtract.h"
#include "profile/values.h"

static const char perf_text[] = "a b 1/2 [003] 5.5: 10 cycles:u:\n"
                                "\tffffffffc0000010 ext4_read+0x1 ([ext4])\n"
                                "\t20 LA;::f->LB;::g (/tmp/perf-1.map)\n"
                                "\t30 P::operator->() (inlined)\n"
                                "\t30 main (/bin/a)\n"
                                "  a.c:12\n\n"
                                "      dd 4 6.5: 20 cycles:u: 40 copy (/bin/dd)\n";

static struct error *decode(const char *text, size_t len, struct profile **out)
{
    AUTO_BYTES struct bytes content = {0};

    VEC_APPEND(&content, text, len);
    return input_decode(&content, out);
}

static struct profile *read_text(const char *text)
{
    struct profile *profile = NULL;

    assert_ok(decode(text, strlen(text), &profile));
    assert_ok(profile_check(profile));
    return profile;
}

static struct profile_location frame_at(const struct profile *profile, uint32_t sample,
                                        size_t depth)
{
    struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);

    assert_true(depth < stack.len);
    return profile->locations.items[stack.locations[depth]];
}

TEST(folded_suffixes_give_kinds)
{
    AUTO_PROFILE struct profile *profile = read_text("a;b_[j];c 1\na;b_[j];c_[i];d_[k] 2\n");

    assert_int_equal(frame_at(profile, 0, 1).line_count, 1);
    assert_int_equal(frame_at(profile, 1, 0).kind, FRAME_KERNEL);
    assert_int_equal(frame_at(profile, 1, 1).kind, FRAME_JIT);
    assert_int_equal(frame_at(profile, 1, 1).line_count, 2);
    assert_int_equal(frame_at(profile, 1, 2).kind, FRAME_NATIVE);
}

/* A search from each arrow to the name's end would take many minutes. */
TEST(a_jit_name_of_a_million_arrows_is_refused)
{
    static const char start[] = "a 1/2 5.5: 10 cycles:\n\t20 f", end[] = " (/tmp/perf-1.map)\n";
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_BYTES struct bytes text = {0};

    VEC_APPEND(&text, start, strlen(start));
    for (int i = 0; i < 1000000; i++)
        VEC_APPEND(&text, "->", 2);
    VEC_APPEND(&text, end, strlen(end));
    assert_fails(input_decode(&text, &profile), "a name is longer than the limit");
}

TEST(a_line_reads_the_same_after_any_other)
{
    static const char *const names[] = {"a", "ab", "a_[i]", "ab_[k]", "b"};
    uint64_t seed = 1;

    for (int round = 0; round < 2000; round++) {
        AUTO_BYTES struct bytes text = {0};
        size_t last = 0;

        for (int line = 0; line < 2; line++) {
            last = text.len;
            for (uint64_t depth = 1 + random_next(&seed) % 5; depth; depth--) {
                const char *name = names[random_next(&seed) % ARRAY_LEN(names)];
                const char *end = depth > 1 ? ";" : line ? " 1\n" : " 0\n";

                VEC_APPEND(&text, name, strlen(name));
                VEC_APPEND(&text, end, strlen(end));
            }
        }
        VEC_PUSH(&text, 0);

        AUTO_PROFILE struct profile *both = read_text((char *)text.items);
        AUTO_PROFILE struct profile *alone = read_text((char *)text.items + last);
        AUTO_BYTES struct bytes got = {0};
        AUTO_BYTES struct bytes expected = {0};

        assert_ok(format_write_bytes(format_by_name("perf-script"), both, NULL, &got));
        assert_ok(format_write_bytes(format_by_name("perf-script"), alone, NULL, &expected));
        assert_int_equal(got.len, expected.len);
        assert_memory_equal(got.items, expected.items, got.len);
    }
}

TEST(perf_script_gives_kinds_labels_and_times)
{
    AUTO_PROFILE struct profile *profile = read_text(perf_text);
    uint32_t labels = profile_sample(profile, 0).labels;

    assert_int_equal(frame_at(profile, 0, 0).kind, FRAME_KERNEL);
    assert_int_equal(frame_at(profile, 0, 1).kind, FRAME_JIT);
    assert_int_equal(frame_at(profile, 0, 1).line_count, 2);
    assert_int_equal(frame_at(profile, 0, 2).line_count, 2);
    assert_int_equal(frame_at(profile, 1, 0).address, 0x40);
    assert_string_equal(profile_string(profile, profile_find_label(profile, labels, "comm")->text),
                        "a b");
    assert_int_equal(profile_find_label(profile, labels, "tid")->number, 2);
    assert_int_equal(profile_value_total(profile, 1), 30);
    assert_int_equal(profile->moments.items[0].cpu, 3);
    assert_int_equal(profile->moments.items[1].time_ns, 1000000000);
}

TEST(damaged_text_is_refused_or_gives_a_sound_profile)
{
    static const char alphabet[] = " \t\n;:()[]/.-09a#";
    const char *texts[] = {perf_text, "a;b_[i];c_[k] 1.5\na;b_[i];d 2\n 3\n"};
    uint64_t seed = 1;

    for (int round = 0; round < 6000; round++) {
        AUTO_FREE char *text = xstrdup(texts[round % 2]);
        size_t len = 1 + random_next(&seed) % strlen(text);
        AUTO_PROFILE struct profile *profile = NULL;
        AUTO_BYTES struct bytes out = {0};

        for (int i = 0; i < 3; i++) {
            size_t at = random_next(&seed) % len;

            text[at] = alphabet[random_next(&seed) % sizeof(alphabet)];
        }
        error_free(decode(text, len, &profile));
        if (!profile)
            continue;
        assert_ok(profile_check(profile));
        error_free(format_write_bytes(format_by_name("speedscope"), profile, NULL, &out));
    }
}

TEST(a_base_is_scaled_negated_and_labelled)
{
    AUTO_PROFILE struct profile *base = read_text("a 1\nb 1\nc 1\n");
    AUTO_PROFILE struct profile *profile = read_text("a 10\n");

    for (int is_raw = 0; is_raw < 2; is_raw++) {
        AUTO_PROFILE struct profile *difference = NULL;

        assert_ok(profile_subtract(profile, base, is_raw, &difference));
        assert_int_equal(profile_value_total(difference, 0), is_raw ? 7 : 0);
        for (uint32_t i = 0; i < profile_sample_count(difference); i++) {
            uint32_t labels = profile_sample(difference, i).labels;

            assert_int_equal(profile_find_label(difference, labels, "pprof::base") != NULL,
                             profile_values(difference, i)[0] < 0);
        }
    }
}

TEST(a_foreign_mangled_name_is_left_for_pprof_to_demangle)
{
    AUTO_PROFILE struct profile *profile = read_text("_Z1fv 1\n");
    struct profile_function function = *profile_function(profile, 0);

    function.system_name = function.name;
    profile->lines.items[0].function = profile_add_function(profile, &function);
    for (int is_foreign = 0; is_foreign < 2; is_foreign++) {
        AUTO_BYTES struct bytes packed = {0};
        AUTO_PROFILE struct profile *copy = NULL;

        profile->leaves_demangling = is_foreign;
        assert_ok(format_write_bytes(format_by_name("pprof"), profile, NULL, &packed));
        assert_ok(input_decode(&packed, &copy));
        assert_int_equal(profile_function(copy, 0)->system_name != 0, is_foreign);
        assert_int_equal(copy->leaves_demangling, is_foreign);
    }
}

TEST(an_empty_span_has_no_words)
{
    struct span nothing = {0};

    assert_int_equal(span_cut_first_word(&nothing).len, 0);
    assert_int_equal(span_cut_last_word(&nothing).len, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_span_has_no_words),
        cmocka_unit_test(folded_suffixes_give_kinds),
        cmocka_unit_test(a_jit_name_of_a_million_arrows_is_refused),
        cmocka_unit_test(a_line_reads_the_same_after_any_other),
        cmocka_unit_test(perf_script_gives_kinds_labels_and_times),
        cmocka_unit_test(damaged_text_is_refused_or_gives_a_sound_profile),
        cmocka_unit_test(a_base_is_scaled_negated_and_labelled),
        cmocka_unit_test(a_foreign_mangled_name_is_left_for_pprof_to_demangle),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
