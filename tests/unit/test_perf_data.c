/* Recordings of files that do not exist, so that no worker is needed. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "checks.h"
#include "made_recording.h"
#include "recording/kernel.h"
#include "recording/perf_data.h"

#define KERNEL_TEXT UINT64_C(0xffffffff81000000)
#define MODULES UINT64_C(0xffffffffc0000000)
#define CPUS 4

static struct error *read_bytes(struct span content, struct profile **out)
{
    AUTO_FD int fd = memfd_create("recording", MFD_CLOEXEC);
    struct perf_data_input input = {
        fd, {content.data, PERF_DATA_MAGIC_BYTES}, &(struct notice_sink){0}, NULL, true};

    TRY(fd_write_all(fd, content.data, content.len));
    lseek(fd, PERF_DATA_MAGIC_BYTES, SEEK_SET);
    TRY(perf_data_read(&input, out));
    return profile_check(*out);
}

static struct profile *play(const struct made_recording *made, enum made_form form)
{
    AUTO_BYTES struct bytes content = {0};
    struct profile *profile = NULL;

    made_write(made, form, &content);
    assert_ok(read_bytes(bytes_span(&content), &profile));
    return profile;
}

static int64_t total(const struct profile *profile, size_t type)
{
    int64_t sum = 0;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        sum += profile_values(profile, i)[type];
    return sum;
}

static const struct profile_location *leaf_of(const struct profile *profile, uint32_t sample)
{
    uint32_t stack = profile_sample(profile, sample).stack;

    return &profile->locations.items[profile_stack(profile, stack).locations[0]];
}

/* Each program has a name of its own, and maps a file of that name at one and the same address. */
static void make_busy_host(uint64_t seed, size_t rounds, struct made_recording *out,
                           int64_t weights[2])
{
    struct made_recording rings[CPUS] = {0};
    uint64_t now_ns = 1000;
    bool has_started[8] = {0};

    made_event(out, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    made_event(out, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
    for (size_t visit = 0; visit < rounds * CPUS; visit++) {
        for (int step = 0; step < 5; step++) {
            uint32_t pid = 1 + random_next(&seed) % 7;
            uint64_t event = random_next(&seed) % 2, period = 1 + random_next(&seed) % 1000;
            AUTO_FREE char *path = xasprintf("/absent/p%" PRIu64, now_ns);

            if (!has_started[pid] || random_next(&seed) % 4 == 0) {
                made_exec(&rings[random_next(&seed) % CPUS], pid, basename(path), ++now_ns);
                made_map(&rings[random_next(&seed) % CPUS], pid, MADE_CODE, path, ++now_ns);
                has_started[pid] = true;
            }
            made_sample(&rings[random_next(&seed) % CPUS], event, pid, MADE_CODE + 8, period,
                        ++now_ns);
            weights[event] += (int64_t)period;
        }
        VEC_APPEND(&out->records, rings[visit % CPUS].records.items,
                   rings[visit % CPUS].records.len);
        made_free(&rings[visit % CPUS]);
        if (visit % CPUS == CPUS - 1)
            made_round(out);
    }
    for (size_t cpu = 0; cpu < CPUS; cpu++) {
        VEC_APPEND(&out->records, rings[cpu].records.items, rings[cpu].records.len);
        made_free(&rings[cpu]);
    }
}

TEST(each_sample_gets_the_program_of_its_time_whatever_ring_it_came_by)
{
    for (uint64_t seed = 1; seed <= 12; seed++) {
        AUTO(made_free) struct made_recording made = {0};
        int64_t weights[2] = {0};

        make_busy_host(seed, 40, &made, weights);

        AUTO_PROFILE struct profile *profile = play(&made, seed % MADE_FORM_COUNT);

        assert_int_equal(total(profile, 0), weights[0]);
        assert_int_equal(total(profile, 1), weights[1]);
        assert_int_equal(profile->moments.len, 40 * CPUS * 5);
        for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
            uint32_t labels = profile_sample(profile, i).labels;
            uint32_t path = profile->mappings.items[leaf_of(profile, i)->mapping].path;

            assert_string_equal(
                basename(profile_string(profile, path)),
                profile_string(profile, profile_find_label(profile, labels, "comm")->text));
        }
    }
}

TEST(a_file_cut_anywhere_gives_what_it_has_and_says_so)
{
    AUTO(made_free) struct made_recording made = {0};

    make_busy_host(5, 1, &made, (int64_t[2]){0});
    for (enum made_form form = MADE_AS_FILE; form < MADE_FORM_COUNT; form++) {
        AUTO_BYTES struct bytes content = {0};
        size_t most = 0;

        made_write(&made, form, &content);
        /* A pipe's records end at multiples of 8, where a cut leaves no trace. */
        for (size_t len = 9; len < content.len; len += 14) {
            AUTO_PROFILE struct profile *profile = NULL;
            AUTO_ERROR struct error *error =
                read_bytes((struct span){content.items, len}, &profile);

            assert_true(!error || (!most && strstr(error->message, "bad perf.data")));
            if (error)
                continue;
            assert_non_null(strstr(profile_string(profile, profile->caveat), "cut short"));
            assert_true(profile->moments.len >= most);
            most = profile->moments.len;
        }
        assert_in_range(most, 15, 19);
    }
}

TEST(lost_records_and_damaged_samples_are_counted)
{
    AUTO(made_free) struct made_recording made = {0};
    struct bytes body = {0};

    made_event(&made, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    made_sample(&made, 0, 7, MADE_CODE, 250, 10);
    for (int i = 0; i < 2; i++) {
        MADE_WORDS(&body, MADE_FIRST_ID, 21);
        made_side_record(&made, PERF_RECORD_LOST, 0, &body, NULL, 20);
    }
    MADE_WORDS(&body, 40); /* perf's own total, of the same samples */
    made_side_record(&made, PERF_RECORD_LOST_SAMPLES, 0, &body, NULL, 0);
    MADE_WORDS(&body, MADE_FIRST_ID);
    made_put(&made.records, PERF_RECORD_SAMPLE, 0, &body);

    AUTO_PROFILE struct profile *profile = play(&made, MADE_AS_FILE);

    assert_string_equal(profile_string(profile, profile->caveat),
                        "1 damaged samples are left out; perf lost 42 records while it recorded");
    assert_int_equal(total(profile, 0), 1);
}

TEST(very_many_events_are_counted_together)
{
    AUTO(made_free) struct made_recording made = {0};

    for (size_t i = 0; i < 40; i++) {
        made_event(&made, PERF_TYPE_TRACEPOINT, i);
        made_sample(&made, i, 7, MADE_CODE, 3, 10 + i);
    }

    AUTO_PROFILE struct profile *profile = play(&made, MADE_AS_PIPE);

    assert_int_equal(profile->sample_types.len, 2);
    assert_int_equal(profile_sample_count(profile), 40);
    assert_int_equal(total(profile, 0), 40);
    assert_int_equal(total(profile, 1), 120);
}

TEST(another_kernels_frames_get_no_names)
{
    AUTO(made_free) struct made_recording made = {0};

    made_event(&made, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    made_map(&made, UINT32_MAX, KERNEL_TEXT, "[kernel.kallsyms]_text", 0);
    made_sample(&made, 0, 7, KERNEL_TEXT + 0x2000, 1, 10);

    AUTO_PROFILE struct profile *profile = play(&made, MADE_AS_FILE);
    uint32_t function = profile->lines.items[leaf_of(profile, 0)->first_line].function;

    assert_string_equal(profile_string(profile, profile_function(profile, function)->name),
                        KERNEL_MAPPING_NAME);
}

static void write_file(const char *path, const void *data, size_t len)
{
    AUTO_FREE char *folder = xstrdup(path);

    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(folder, 0700);
    }

    FILE *file = fopen(path, "we");

    assert_int_equal(fwrite(data, 1, len, file), len);
    fclose(file);
}

static void write_notes(const char *path, uint32_t build_id)
{
    uint32_t note[] = {4, 4, 3, 0x554e47, build_id};

    write_file(path, note, sizeof(note));
}

static void assert_stand_in(const struct survey *survey, uint64_t address, const char *expected)
{
    struct perf_file file = {0};
    struct recording_origin origin = {0};
    struct recorded_kernel *kernel = recorded_kernel_new(&file, survey, &origin, ".");

    assert_string_equal(recorded_kernel_stand_in(kernel, address) ?: "named", expected);
    recorded_kernel_free(kernel);
}

TEST(the_kernel_and_its_modules_must_be_the_same_builds_at_the_same_places)
{
    static const char modules[] = "nf_log 4096 0 - Live 0xffffffffc0000000\n"
                                  "xfs 4096 0 - Live 0xffffffffc0009000\n";
    static const char here[] = "ffffffff81000000 T _text\n", moved[] = "ffffffff92000000 T _text\n";
    struct surveyed_kernel_map maps[] = {
        {"[kernel.kallsyms]_text", KERNEL_TEXT, KERNEL_TEXT + 4096, KERNEL_TEXT, "11111111"},
        {"/lib/modules/6.1/nf-log.ko.xz", MODULES, MODULES + 4096, 0, "22222222"},
        {"[xfs]", MODULES + 4096, MODULES + 8192, 0, "33333333"},
    };
    struct survey survey = {.kernel_maps = {.items = maps, .len = ARRAY_LEN(maps)}};

    write_file("proc/modules", modules, strlen(modules));
    write_file("proc/kallsyms", here, strlen(here));
    write_notes("sys/kernel/notes", 0x11111111);
    write_notes("sys/module/nf_log/notes/.note.gnu.build-id", 0x22222222);
    write_notes("sys/module/xfs/notes/.note.gnu.build-id", 0x33333333);
    assert_stand_in(&survey, KERNEL_TEXT + 8, "named");
    assert_stand_in(&survey, MODULES + 8, "named");
    assert_stand_in(&survey, MODULES + 4096, "[xfs]");
    assert_stand_in(&survey, MODULES + 0x9000, KERNEL_MAPPING_NAME);

    write_notes("sys/module/nf_log/notes/.note.gnu.build-id", 0x44444444);
    assert_stand_in(&survey, MODULES + 8, "[nf_log]");

    write_file("proc/kallsyms", moved, strlen(moved));
    assert_stand_in(&survey, KERNEL_TEXT + 8, KERNEL_MAPPING_NAME);

    write_file("proc/kallsyms", here, strlen(here));
    write_notes("sys/kernel/notes", 0x55555555);
    assert_stand_in(&survey, KERNEL_TEXT + 8, KERNEL_MAPPING_NAME);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sample_gets_the_program_of_its_time_whatever_ring_it_came_by),
        cmocka_unit_test(a_file_cut_anywhere_gives_what_it_has_and_says_so),
        cmocka_unit_test(lost_records_and_damaged_samples_are_counted),
        cmocka_unit_test(very_many_events_are_counted_together),
        cmocka_unit_test(another_kernels_frames_get_no_names),
        IN_SCRATCH(the_kernel_and_its_modules_must_be_the_same_builds_at_the_same_places),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
