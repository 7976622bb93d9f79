/* What perf prints only with hardware, versions or accidents that a test cannot count on.
 * e2e/test_perf_fields.py has all that the installed perf can print. */
#include "checks.h"

#include "format/formats.h"
#include "format/input.h"
#include "format/text/text_input.h"
#include "profile/values.h"

#define HEADER "shop    41 [000]   100.000100:       1000 cpu-clock:u: "
#define LEAF "            1165 leaf+0xc (/opt/shop)"
#define MAIN "            11cb main+0x28 (/opt/shop)"
#define GRAPH "\n\t" LEAF "\n\t" MAIN "\n"
#define SAMPLE HEADER GRAPH "\n"
#define FLAT "            " HEADER
#define BRANCHES " 0x11cb/0x1150/P/-/-/3/CALL  main+0x28/leaf+0x0/M/-/-/0 "
#define BLOCKS                                                                                     \
    "\n\tmain+40:\tshop.c:9\n\t00000000000011cb\tinsn: e8 80 ff ff ff\t# PRED 3 cycles [3]\n"      \
    "\tadd:\n\t0000000000001150\tinsn: 55\n\tmismatch of LBR data and executable\n"
#define BPF_OUTPUT                                                                                 \
    "      BPF output: 0000: 61 62 63 64 65 66 67 68  abcdefgh\n"                                  \
    "                  0008: 00 00 00 00              ....\n      BPF string: \"abcdefgh\"\n"

static struct error *decode(struct span text, struct profile **out)
{
    AUTO_BYTES struct bytes content = {0};

    VEC_APPEND(&content, text.data, text.len);
    return input_decode(&content, out);
}

static struct profile *read_text(const char *text)
{
    struct profile *profile = NULL;

    assert_ok(decode(span_of_text(text), &profile));
    assert_ok(profile_check(profile));
    return profile;
}

static char *write_text(const struct profile *profile, const char *format, const char *type)
{
    struct bytes text = {0};

    assert_ok(format_write_bytes(format_by_name(format), profile,
                                 &(struct format_options){.sample_type = type}, &text));
    VEC_PUSH(&text, 0);
    return (char *)text.items;
}

/* Twice, so that each line is also read after the last one. */
static void assert_stack(const char *text, const char *stack)
{
    AUTO_FREE char *twice = xasprintf("%s%s", text, text);
    AUTO_PROFILE struct profile *profile = read_text(twice);
    AUTO_FREE char *folded = write_text(profile, "folded", "samples");
    AUTO_FREE char *expected = xasprintf("%s 2\n", stack);

    assert_string_equal(folded, expected);
}

static const char *const call_graphs[] = {
    "shop    41 U      100.000100:    5000000 cpu-clock: " GRAPH "\n",
    "shop    41/41    [000] K     2027-01-01 07:13:58.748847   100.000100: cycles: " GRAPH "\n",
    "VM:13376 VCPU:001 " SAMPLE,
    HEADER "  call                   " GRAPH " =>     55aa00001150 add+0x0 (/opt/shop)\n",
    HEADER "    7f905338c000 [unknown] (//anon) /user.slice" GRAPH "       1a2b3c000 4K 2M\n",
    HEADER "\n\t            1165 leaf+0xc (/opt/shop+0x1165)\n\t" MAIN "\n\n",
    HEADER GRAPH BRANCHES "\n",
    HEADER GRAPH BLOCKS "\n",
    HEADER GRAPH "\t\tadd    %rax,%rdx\n",
    HEADER GRAPH " \t IPC: 0.52 (36/69) \n|12       case 1 2.5: return;\n",
    HEADER GRAPH "\n" BPF_OUTPUT "\n",
    HEADER "\n\t" LEAF "\n  dead beef.c:3\n\t" MAIN "\n  ??:0\n\n",
    SAMPLE
    " instruction trace error type 1 time 100.000200000 cpu 0 pid 41 tid 41 ip 0x1165 code 7: "
    "Overflow packet\n",
    " instruction trace error type 1 cpu 0 pid 41 tid 41 ip 0 code 8: Lost trace data\n" SAMPLE,
    "Warning:\nProcessed 9 events and lost 1 chunks!\n\nCheck IO/CPU overload!\n\n" SAMPLE,
    HEADER "\n\t" LEAF "\nFailed to open /lib/x.so, continuing without symbols\n\t" MAIN "\n\n",
    "PERF_RECORD_FINISHED_ROUND\n" SAMPLE,
    "shop    41   100.000000: PERF_RECORD_TEXT_POKE ffffffff81000000 f+0x0 old len 1 new len 1\n"
    "            Old bytes: 90\n            New bytes: cc\n" SAMPLE,
    "shop    41   100.000000: ftrace:print: one line\nand another" GRAPH "\n",
    "shop    41   100.000000: sched:sched_process_exec: filename=/a PERF_RECORD_X" GRAPH "\n",
    "shop    41   100.000000: fd: 0x00000003, count: 0x00000010" GRAPH "\n",
};

static const char *const flat_samples[] = {
    FLAT " " LEAF BRANCHES "\n",
    FLAT " " LEAF BLOCKS,
    FLAT " " LEAF " ilen: 3\t\tadd    %rax,%rdx\n",
    FLAT " " LEAF "\n" BPF_OUTPUT,
    FLAT "  jcc                     " LEAF " =>     55aa00001150 add+0x0 (/opt/shop)\n",
    FLAT "    7f905338c000 table+0x0 (/opt/shop)              12 /user.slice " LEAF "\n",
    FLAT "             1165 leaf" BRANCHES "\n",
    FLAT "             1165 leaf+0xc       1a2b3c000 4K\n",
    FLAT " " LEAF "\n  shop.c:4 ABI:2    AX:0x1 \n",
    "            shop    41   100.000100:              1165 leaf\n",
    "            shop    41 kmem:kmalloc: ptr=0xffff8debee151000 node=-1 " LEAF "\n",
};

TEST(no_field_or_notice_changes_a_stack)
{
    for (size_t i = 0; i < ARRAY_LEN(call_graphs); i++)
        assert_stack(call_graphs[i], "shop;main;leaf");
    for (size_t i = 0; i < ARRAY_LEN(flat_samples); i++)
        assert_stack(flat_samples[i], "shop;leaf");
}

TEST(a_command_line_in_the_header_may_hold_line_breaks)
{
    AUTO_PROFILE struct profile *profile =
        read_text("# ========\n# cmdline : perf record sh -c a\nsleep 1\nb\n# ========\n" SAMPLE);

    assert_int_equal(profile_value_total(profile, 0), 1);
    assert_int_equal(profile_value_total(profile, 1), 1000);
}

TEST(a_data_address_is_no_frame_of_an_empty_call_graph)
{
    AUTO_PROFILE struct profile *profile =
        read_text(SAMPLE HEADER "    7f905338c000 table+0x0 (/opt/shop)\n\n");

    assert_int_equal(profile_stack(profile, profile_sample(profile, 1).stack).len, 0);
}

TEST(a_damaged_line_is_not_passed_over)
{
    static const char *const texts[] = {
        HEADER "\n\t" LEAF "\n\t            11cz main+0x28 (/opt/shop)\n\n",
        SAMPLE "shop    41 [000]   1x0.000100" GRAPH,
        FLAT " " LEAF "\n            shop    41 [000]   1x0.000100 " LEAF "\n",
    };

    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        AUTO_PROFILE struct profile *profile = NULL;

        assert_fails(decode(span_of_text(texts[i]), &profile), "it is neither");
    }
}

TEST(a_title_does_not_join_call_graphs_that_have_no_headers)
{
    AUTO_PROFILE struct profile *profile = NULL;

    assert_stack(GRAPH, "main;leaf");
    assert_fails(decode(span_of_text("Title\n" GRAPH GRAPH), &profile), "line 6: this call graph");
}

TEST(folded_stacks_are_not_taken_for_perfs_text)
{
    static const char *const texts[] = {
        "Error: x;main 3\n",   "pool 12 js: main;f 3\n",  "1.5: main;f 3\n",
        "\tadd 3\n",           "main                3\n", "Warning: 1\nWarning: 2\n",
        "a;PERF_RECORD_X 3\n", "pool 12 js: main 3\n",
    };

    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        AUTO_PROFILE struct profile *profile = read_text(texts[i]);

        assert_int_equal(profile_value_total(profile, 0), 3);
    }
}

/* Reading the name again for each word would take many minutes. */
TEST(a_line_of_a_million_colons_is_refused)
{
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_BYTES struct bytes text = {0};

    for (int i = 0; i < 1000000; i++)
        VEC_PUSH(&text, 'x');
    for (int i = 0; i < 1000000; i++)
        VEC_APPEND(&text, " 1.5:", strlen(" 1.5:"));
    VEC_APPEND(&text, " x\n", strlen(" x\n"));
    assert_fails(input_decode(&text, &profile), "does not start like a profile");
}

TEST(losses_that_perf_reports_are_passed_on)
{
    AUTO_PROFILE struct profile *profile =
        read_text("shop    41   100.000000: PERF_RECORD_LOST lost 30\n" SAMPLE
                  "shop    41   100.000200: PERF_RECORD_LOST lost 12\n");

    assert_string_equal(profile_string(profile, profile->caveat),
                        "perf lost 42 records while it recorded");
}

TEST(hundreds_of_events_keep_their_samples_names_and_periods)
{
    AUTO_BYTES struct bytes text = {0};

    for (int i = 1; i <= 700; i++) {
        AUTO_FREE char *sample = xasprintf(
            "shop    41   100.%06d: %d syscalls:sys_enter_%d: fd: 0x3" GRAPH "\n", i, i, i);

        VEC_APPEND(&text, sample, strlen(sample));
    }
    VEC_PUSH(&text, 0);

    AUTO_PROFILE struct profile *profile = read_text((char *)text.items);
    AUTO_FREE char *folded = write_text(profile, "folded", NULL);
    AUTO_FREE char *again = write_text(profile, "perf-script", NULL);

    assert_string_equal(folded, "shop;main;leaf 700\n");
    assert_int_equal(profile_sample_count(profile), 700);
    assert_non_null(strstr(again, ": 699 syscalls:sys_enter_699:\n"));
    assert_non_null(strstr(profile_string(profile, profile->caveat), "its 700 events"));
}

TEST(damaged_fields_are_refused_or_give_a_sound_profile)
{
    static const char alphabet[] = "  \t\n|#:()[]/.-09aU";
    uint64_t seed = 8;

    for (size_t round = 0; round < 20000; round++) {
        AUTO_FREE char *text = xasprintf("%s%s", call_graphs[round % ARRAY_LEN(call_graphs)],
                                         flat_samples[round % ARRAY_LEN(flat_samples)]);
        size_t start = random_next(&seed) % 64, len = 1 + random_next(&seed) % strlen(text + start);
        AUTO_PROFILE struct profile *profile = NULL;

        for (int i = 0; i < 3; i++) {
            size_t at = start + random_next(&seed) % len;

            text[at] = alphabet[random_next(&seed) % sizeof(alphabet)];
        }
        error_free(decode((struct span){(uint8_t *)text + start, len}, &profile));
        if (profile)
            assert_ok(profile_check(profile));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_field_or_notice_changes_a_stack),
        cmocka_unit_test(a_command_line_in_the_header_may_hold_line_breaks),
        cmocka_unit_test(a_data_address_is_no_frame_of_an_empty_call_graph),
        cmocka_unit_test(a_damaged_line_is_not_passed_over),
        cmocka_unit_test(a_title_does_not_join_call_graphs_that_have_no_headers),
        cmocka_unit_test(folded_stacks_are_not_taken_for_perfs_text),
        cmocka_unit_test(a_line_of_a_million_colons_is_refused),
        cmocka_unit_test(losses_that_perf_reports_are_passed_on),
        cmocka_unit_test(hundreds_of_events_keep_their_samples_names_and_periods),
        cmocka_unit_test(damaged_fields_are_refused_or_give_a_sound_profile),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
