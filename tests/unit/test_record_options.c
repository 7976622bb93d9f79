#include "checks.h"

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/run/record_options.h"

#define AUTO_OPTIONS AUTO(release)
#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})

static void release(struct record_options *options)
{
    command_release(&record_command, options);
}

static struct record_options parsed(char **argv)
{
    struct record_options options = {0};

    assert_ok(command_parse(&record_command, argv, &options));
    return options;
}

static void assert_refused(char **argv, const char *cause)
{
    AUTO_OPTIONS struct record_options options = {0};

    assert_fails(command_parse(&record_command, argv, &options), cause);
}

static bool follows_command(char **argv)
{
    AUTO_OPTIONS struct record_options options = parsed(argv);

    return options.capture.config.target.follows_command;
}

TEST(the_default_is_pprof_at_99_hz)
{
    AUTO_OPTIONS struct record_options options = parsed((char *[]){NULL});

    assert_int_equal(options.capture.config.frequency_hz, 99);
    assert_int_equal(options.outputs.list.len, 1);
    assert_string_equal(options.outputs.list.items[0].path, "cbpfprof.pb.gz");
    assert_string_equal(options.outputs.list.items[0].format->name, "pprof");
}

TEST(short_flags_join_as_in_perf)
{
    AUTO_OPTIONS struct record_options options =
        parsed(WORDS("-agF2987", "--call-graph", "fp", "--duration=500ms", "-C0-1"));

    assert_true(options.capture.all);
    assert_int_equal(options.capture.config.frequency_hz, 2987);
    assert_int_equal(options.capture.config.unwind, UNWIND_FRAME_POINTERS);
    assert_int_equal(options.time.duration_ns, 500 * NS_PER_MS);
    assert_int_equal(options.capture.config.target.cpus.len, 2);
}

TEST(repeated_lists_and_outputs_add_up)
{
    AUTO_OPTIONS struct record_options options =
        parsed(WORDS("-p", "1,2", "--pid", "3", "-o", "a.folded", "--folded", "-"));

    assert_int_equal(options.capture.config.target.pids.len, 3);
    assert_int_equal(options.outputs.list.len, 2);
}

TEST(the_commands_flags_are_its_own)
{
    char **argv = WORDS("--", "ls", "--help", "--", "-F");
    AUTO_OPTIONS struct record_options options = parsed(argv);

    assert_false(options.call.arguments.wants_help);
    assert_ptr_equal(options.command, argv + 1);
}

TEST(a_command_is_the_target_unless_processes_are_named)
{
    assert_true(follows_command(WORDS("--", "make")));
    assert_true(follows_command(WORDS("--comm", "cc1", "-C", "0", "--", "make")));
    assert_false(follows_command(WORDS("-a", "--", "make")));
    assert_false(follows_command(WORDS("-p", "1", "--", "make")));
    assert_false(follows_command(WORDS("-t", "1", "--", "make")));
    assert_false(follows_command(WORDS("--cgroup", "/x", "--", "make")));
}

TEST(a_near_miss_is_named_but_never_accepted)
{
    assert_refused(WORDS("--dur", "1"), "did you mean --duration?");
    assert_refused(WORDS("--druation=1"), "did you mean --duration?");
    assert_refused(WORDS("--frequency", "9"), "did you mean --freq?");
    assert_refused(WORDS("-output", "a.folded"), "did you mean --output?");
    assert_refused(WORDS("--xyzzy"), "--help lists");
    assert_refused(WORDS("--a-name-that-is-longer-than-any-that-we-compare"), "--help lists");
}

TEST(a_flag_is_never_taken_for_a_value)
{
    assert_refused(WORDS("--pprof", "--idle"), "--pprof needs a value");
    assert_refused(WORDS("--folded", "--", "ls"), "--folded needs a value");
    assert_refused(WORDS("--stats", "-a"), "--stats needs a value");
}

TEST(no_two_flags_share_a_name)
{
    AUTO_VEC VEC(struct flag) seen = {0};
    struct flag flag;

    for (const struct flag_use *use = record_flags; use->group; use++) {
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++) {
            VEC_FOR_EACH(other, &seen) {
                assert_false(flag.short_name && flag.short_name == other->short_name);
                assert_false(flag.name && other->name && !strcmp(flag.name, other->name));
            }
            VEC_PUSH(&seen, flag);
        }
    }
    assert_true(seen.len > 10);
}

TEST(any_mix_of_words_parses_or_fails_in_one_line)
{
    static char *const words[] = {
        "-",          "--",      "-a",           "-p",    "-F", "-agF", "1",        "0-",  "",
        "=",          "--=",     "--comm",       "(",     "-o", "%/%",  "a.folded", "-d=", "-C",
        "--interval", "--stats", "--call-graph", "dwarf,"};
    uint64_t seed = 7;

    for (int round = 0; round < 5000; round++) {
        char *argv[6] = {0};
        AUTO_OPTIONS struct record_options options = {0};

        for (size_t i = 0, count = random_next(&seed) % ARRAY_LEN(argv); i < count; i++)
            argv[i] = words[random_next(&seed) % ARRAY_LEN(words)];

        AUTO_ERROR struct error *error = command_parse(&record_command, argv, &options);

        assert_true(error ? !strchr(error->message, '\n') : options.outputs.list.len > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_pprof_at_99_hz),
        cmocka_unit_test(short_flags_join_as_in_perf),
        cmocka_unit_test(repeated_lists_and_outputs_add_up),
        cmocka_unit_test(the_commands_flags_are_its_own),
        cmocka_unit_test(a_command_is_the_target_unless_processes_are_named),
        cmocka_unit_test(a_near_miss_is_named_but_never_accepted),
        cmocka_unit_test(a_flag_is_never_taken_for_a_value),
        cmocka_unit_test(no_two_flags_share_a_name),
        cmocka_unit_test(any_mix_of_words_parses_or_fails_in_one_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
