#include "random_profile.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <zlib.h>
#include <zstd.h>

#include "store/decoder.h"
#include "store/encoder.h"
#include "store/store.h"

#define SECOND_NS INT64_C(1000000000)
#define START_S INT64_C(1700000000)
#define FIRST_SEGMENT "s/00000001-1700000000-1700001800.seg"
#define AUTO_STORE AUTO(release_store)

static const struct store_limits roomy = {UINT64_MAX, UINT64_MAX};
static const struct notice_sink silent = {0};

struct sum {
    uint64_t digest;
    int64_t total;
    int64_t intervals;
    unsigned warnings;
};

static int64_t uptime_s;
static int64_t wall_clock_s;

int sysinfo(struct sysinfo *info)
{
    *info = (struct sysinfo){.uptime = uptime_s};
    return 0;
}

time_t time(time_t *timer)
{
    return timer ? *timer = wall_clock_s : wall_clock_s;
}

static void release_store(struct store **store)
{
    store_close(TAKE(*store));
}

static struct store *open_store(const struct store_limits *limits)
{
    struct store *store = NULL;

    assert_ok(store_open("s", limits, &silent, &store));
    return store;
}

static struct profile *interval_at(int64_t second, unsigned samples)
{
    struct profile *profile = random_profile((uint64_t)second, samples);

    profile->time_ns = (START_S + second) * SECOND_NS;
    profile->duration_ns = 10 * SECOND_NS;
    return profile;
}

static void append(struct store *store, int64_t second, unsigned samples, struct sum *sum)
{
    AUTO_PROFILE struct profile *profile = interval_at(second, samples);

    assert_ok(store_append(store, profile));
    sum->digest += digest_of(profile);
    sum->total += total_of(profile);
    sum->intervals++;
}

static void count_warning(void *context, enum notice_level level, const char *line)
{
    (void)line;
    ((struct sum *)context)->warnings += level == NOTICE_WARNING;
}

static struct sum query_range(int64_t from_s, int64_t to_s)
{
    struct store_query query = {(START_S + from_s) * SECOND_NS, (START_S + to_s) * SECOND_NS, NULL,
                                NULL, NULL};
    AUTO_PROFILE struct profile *profile = NULL;
    struct sum sum = {0};

    assert_ok(store_query("s", &query, &(struct notice_sink){count_warning, &sum}, &profile));
    if (profile) {
        sum.digest = digest_of(profile);
        sum.total = total_of(profile);
        sum.intervals = profile->duration_ns / (10 * SECOND_NS);
    }
    return sum;
}

static struct sum query_all(void)
{
    return query_range(-1000000, 1000000);
}

static void assert_same(struct sum got, struct sum expected)
{
    assert_int_equal(got.intervals, expected.intervals);
    assert_int_equal(got.total, expected.total);
    assert_int_equal(got.digest, expected.digest);
}

static void put_segment(const uint8_t *data, size_t len)
{
    AUTO_FD int fd = open(FIRST_SEGMENT, O_WRONLY);

    assert_ok(fd_write_all(fd, data, len));
    assert_int_equal(ftruncate(fd, (off_t)len), 0);
}

/* One closed segment. `sums[i]` is that of its first i intervals, which end at `ends[i]`. */
struct small_store {
    struct bytes file;
    struct sum sums[5];
    size_t ends[5];
};

#define AUTO_SMALL AUTO_BYTES struct small_store

static struct small_store make_small_store(void)
{
    struct small_store small = {0};
    struct store *store = open_store(&roomy);
    struct record_scan scan = {0};

    for (int i = 0; i < 4; i++) {
        small.sums[i + 1] = small.sums[i];
        append(store, 10 * i, 4, &small.sums[i + 1]);
    }
    store_close(store);
    assert_ok(file_read(FIRST_SEGMENT, MIB, &small.file));
    record_scan(&small.file, &scan);
    assert_int_equal(scan.intervals.len, 4);
    for (size_t i = 0; i < scan.intervals.len; i++) {
        struct span payload = scan.intervals.items[i].payload;

        small.ends[i + 1] = (size_t)(payload.data - small.file.items) + payload.len;
    }
    VEC_FREE(&scan.intervals);
    return small;
}

TEST(any_range_gives_back_exactly_its_intervals_while_the_writer_runs)
{
    AUTO_STORE struct store *store = open_store(&roomy);
    struct sum sums[401] = {0};
    uint64_t seed = 7;

    for (int i = 0; i < 400; i++) {
        sums[i + 1] = sums[i];
        append(store, 10 * i, i % 30, &sums[i + 1]);
    }
    assert_same(query_all(), sums[400]);
    for (int round = 0; round < 20; round++) {
        int64_t first = random_next(&seed) % 400;
        int64_t end = first + 1 + random_next(&seed) % (400 - first);
        struct sum got = query_range(10 * first + 9 * (round % 2), 10 * end);

        assert_same(got, (struct sum){sums[end].digest - sums[first].digest,
                                      sums[end].total - sums[first].total, end - first, 0});
        assert_int_equal(got.warnings, 0);
    }
    assert_int_equal(query_range(20, 20).intervals, 1);
    assert_int_equal(query_range(4000, 5000).intervals, 0);
}

TEST(a_file_that_moved_adds_nothing_to_the_tables)
{
    AUTO(encoder_free) struct encoder encoder = {0};
    AUTO_PROFILE struct profile *profile = random_profile(1, 100);
    AUTO_BYTES struct bytes payload = {0};
    uint32_t counts[TABLE_COUNT];

    assert_ok(encoder_pack(&encoder, profile, &payload));
    for (size_t i = 0; i < TABLE_COUNT; i++)
        counts[i] = intern_count(&encoder.tables[i]);
    profile->mappings.items[1].start += MIB;
    profile->mappings.items[1].limit += MIB;
    VEC_FOR_EACH(location, &profile->locations)
        location->address += location->mapping == 1 && location->address ? MIB : 0;
    assert_ok(encoder_pack(&encoder, profile, &payload));
    for (size_t i = 0; i < TABLE_COUNT; i++)
        assert_int_equal(counts[i], intern_count(&encoder.tables[i]));
}

TEST(a_cut_at_any_byte_keeps_the_intervals_before_it)
{
    AUTO_SMALL small = make_small_store();
    size_t whole = 0, quiet_cuts = 0;

    for (size_t len = 0; len < small.file.len; len++) {
        whole += whole < 4 && len == small.ends[whole + 1];
        put_segment(small.file.items, len);

        struct sum got = query_all();

        assert_same(got, small.sums[whole]);
        quiet_cuts += !got.warnings;
    }
    assert_int_equal(quiet_cuts, 5); /* between its four intervals and two parity records */
}

TEST(damage_to_any_byte_is_reported_and_costs_nothing)
{
    AUTO_SMALL small = make_small_store();
    uint64_t seed = 3;

    for (size_t at = 0; at < small.file.len; at++) {
        uint8_t flipped = 1 + random_next(&seed) % 255;

        small.file.items[at] ^= flipped;
        put_segment(small.file.items, small.file.len);
        small.file.items[at] ^= flipped;

        struct sum got = query_all();

        assert_same(got, small.sums[4]);
        assert_int_equal(got.warnings, 1);
    }
}

TEST(damage_beyond_repair_keeps_the_totals_of_the_other_intervals)
{
    AUTO_SMALL small = make_small_store();

    memset(small.file.items, 0, small.ends[2] - 1);
    put_segment(small.file.items, small.file.len);

    struct sum got = query_all();

    assert_int_equal(got.intervals, 2);
    assert_int_equal(got.total, small.sums[4].total - small.sums[2].total);
    assert_int_equal(got.warnings, 1);
}

TEST(forged_columns_give_an_error_or_a_valid_profile)
{
    AUTO(encoder_free) struct encoder encoder = {0};
    AUTO_PROFILE struct profile *profile = random_profile(5, 12);
    AUTO_BYTES struct bytes payload = {0};
    uint8_t plain[4096], packed[8192];
    unsigned refused = 0;
    uint64_t seed = 11;

    assert_ok(encoder_pack(&encoder, profile, &payload));
    for (int round = 0; round < 3000; round++) {
        size_t len = ZSTD_decompress(plain, sizeof(plain), payload.items, payload.len);
        struct decoder *decoder = decoder_new();

        assert_false(ZSTD_isError(len));
        for (int i = 0; i <= round % 3; i++)
            plain[random_next(&seed) % len] = (uint8_t)(random_next(&seed) >> 8) >> round % 8;

        struct record record = {
            .payload = {packed, ZSTD_compress(packed, sizeof(packed), plain, len, 1)}};
        AUTO_ERROR struct error *error = decoder_add(decoder, &record, true);

        refused += error != NULL;
        assert_ok(profile_check(decoder_profile(decoder)));
        decoder_free(decoder);
    }
    assert_in_range(refused, 100, 2900);
}

TEST(a_newer_version_is_named)
{
    AUTO_SMALL small = make_small_store();
    struct profile *profile = NULL;

    small.file.items[4] = 2;

    uint32_t sum = (uint32_t)crc32(0, small.file.items, 36);

    memcpy(small.file.items + 36, &sum, sizeof(sum));
    put_segment(small.file.items, small.ends[1]);
    assert_fails(
        store_query("s", &(struct store_query){0, INT64_MAX, NULL, NULL, NULL}, &silent, &profile),
        "format version 2, and this program reads up to 1");
}

TEST(a_writer_goes_on_after_a_torn_file)
{
    AUTO_SMALL small = make_small_store();

    put_segment(small.file.items, small.ends[3] - 5);

    AUTO_STORE struct store *store = open_store(&roomy);

    append(store, 40, 9, &small.sums[2]);
    assert_same(query_all(), small.sums[2]);
    assert_int_equal(query_all().warnings, 1);
}

TEST(a_write_in_progress_is_no_damage)
{
    AUTO_STORE struct store *store = open_store(&roomy);

    append(store, 0, 5, &(struct sum){0});

    AUTO_FD int fd = open(FIRST_SEGMENT, O_WRONLY | O_APPEND);

    assert_ok(fd_write_all(fd, "cbps", 4));
    assert_int_equal(query_all().warnings, 0);
    release_store(&store);
    assert_int_equal(query_all().warnings, 1);
}

TEST(a_failed_write_costs_one_interval)
{
    AUTO_STORE struct store *store = open_store(&roomy);
    AUTO_PROFILE struct profile *lost = interval_at(20, 50);
    struct sum sum = {0};
    struct rlimit usual;

    append(store, 0, 20, &sum);
    append(store, 10, 20, &sum);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){store_read_stats(store).bytes + 50, usual.rlim_max});

    struct error *partial = store_append(store, lost);

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max});

    struct error *unwritten = store_append(store, lost);

    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(partial, "too large");
    assert_fails(unwritten, "too large");
    append(store, 30, 50, &sum);
    assert_same(query_all(), sum);
    assert_int_equal(query_all().warnings, 0);
    assert_int_equal(store_read_stats(store).write_failures, 2);
    assert_int_equal(store_read_stats(store).intervals_written, 3);
}

static unsigned syncs;

/* Takes libc's place. */
int fdatasync(int fildes)
{
    syncs++;
    return fsync(fildes);
}

TEST(only_closing_waits_for_the_disk)
{
    struct store *store = open_store(&roomy);
    struct sum sum = {0};

    syncs = 0;
    append(store, 0, 10, &sum);
    append(store, 5000, 10, &sum);
    assert_int_equal(syncs, 0);
    store_close(store);
    assert_int_equal(syncs, 1);
}

/* After a power loss, a file may have its length without its last bytes, or no bytes at all. */
TEST(a_power_loss_costs_only_what_was_not_written_back)
{
    struct store *store = open_store(&roomy);
    struct sum sum = {0};
    struct stat early, late;

    append(store, 0, 10, &sum);
    assert_int_equal(stat(FIRST_SEGMENT, &early), 0);
    append(store, 10, 10, &(struct sum){0});
    store_close(store);
    assert_int_equal(stat(FIRST_SEGMENT, &late), 0);
    assert_int_equal(truncate(FIRST_SEGMENT, early.st_size), 0);
    assert_int_equal(truncate(FIRST_SEGMENT, late.st_size), 0);
    assert_int_equal(close(creat("s/00000002-1700000020-1700001820.seg", 0600)), 0);
    store = open_store(&roomy);
    append(store, 20, 10, &sum);
    store_close(store);
    assert_same(query_all(), sum);
}

TEST(a_clock_that_steps_back_loses_nothing)
{
    AUTO_STORE struct store *store = open_store(&(struct store_limits){86400 * SECOND_NS, MIB});
    const int64_t seconds[] = {0, 10, 20, 5, -200000, -199990, -199980};
    struct sum sum = {0};

    for (size_t i = 0; i < ARRAY_LEN(seconds); i++)
        append(store, seconds[i], 10, &sum);
    assert_same(query_all(), sum);
    assert_int_equal(query_range(0, 10).intervals, 2);
}

TEST(old_intervals_go_and_young_ones_stay)
{
    AUTO_STORE struct store *store = open_store(&(struct store_limits){800 * SECOND_NS, MIB});

    for (int i = 0; i < 200; i++, uptime_s += 10)
        append(store, 10 * i, 2, &(struct sum){0});
    assert_int_equal(query_range(1200, 2000).intervals, 80);
    assert_int_equal(query_range(0, 1090).intervals, 0);
}

static void pretend_another_boot(void)
{
    AUTO_FD int fd = open("s/ages", O_WRONLY);

    assert_int_equal(write(fd, "x", 1), 1);
}

/* Each interval has a wall time of its own, so that a query tells whether it is still there. */
TEST(whatever_the_clocks_do_history_stays_for_its_time_and_then_goes)
{
    const int64_t retention_s = 400, far_s = 3000000;
    const struct store_limits limits = {(uint64_t)(retention_s * SECOND_NS), MIB};
    AUTO_STORE struct store *store = open_store(&limits);
    int64_t wall_s[300], true_s[ARRAY_LEN(wall_s)], now_s = 0, shift_s = 0;
    uint64_t seed = 7;
    size_t young = 0;

    for (size_t i = 0; i < ARRAY_LEN(wall_s); i++) {
        uint64_t event = i < 250 ? random_next(&seed) % 24 : UINT64_MAX;
        int64_t step_s = event == 0 ? 200 : 10;

        if (event < 4)
            release_store(&store);
        if (event == 1)
            pretend_another_boot();
        if (event == 1 || event == 2) /* the second is a time namespace */
            uptime_s = (int64_t)(random_next(&seed) % (uint64_t)far_s);
        if (event >= 3 && event < 8)
            shift_s = ((int64_t)(random_next(&seed) % 5) - 2) * far_s;
        now_s += step_s;
        uptime_s += step_s;
        wall_clock_s = START_S + now_s + shift_s;
        store = store ?: open_store(&limits);
        true_s[i] = now_s;
        wall_s[i] = now_s + shift_s;
        append(store, wall_s[i], 1, &(struct sum){0});
        while (true_s[young] + retention_s < now_s)
            young++;
        assert_int_equal(query_range(wall_s[young], wall_s[young] + 1).intervals, 1);
    }
    assert_in_range(query_range(-3 * far_s, 3 * far_s).intervals, 40, 47);
}

TEST(the_size_limit_holds_and_spares_other_files)
{
    AUTO_STORE struct store *store = open_store(&(struct store_limits){UINT64_MAX, 40000});
    AUTO_FD int other = creat("s/0-0-0.seg.bak", 0600);

    for (int i = 0; i < 200; i++) {
        AUTO(globfree) glob_t found = {0};
        uint64_t bytes = 0;
        struct stat status;

        append(store, 10 * i, 10, &(struct sum){0});
        glob("s/*.seg", 0, NULL, &found);
        for (size_t file = 0; file < found.gl_pathc; file++)
            bytes += stat(found.gl_pathv[file], &status) ? 0 : (uint64_t)status.st_size;
        assert_int_equal(store_read_stats(store).bytes, bytes);
        assert_in_range(bytes, i < 150 ? 1 : 30000, 40000);
    }
    assert_int_equal(query_range(1900, 2000).intervals, 10);
    assert_true(other >= 0 && !access("s/0-0-0.seg.bak", F_OK));
}

TEST(a_segment_that_was_removed_under_the_writer_is_replaced)
{
    AUTO_STORE struct store *store = open_store(&roomy);
    struct sum sum = {0};

    append(store, 0, 5, &(struct sum){0});
    assert_int_equal(unlink(FIRST_SEGMENT), 0);
    append(store, 10, 5, &sum);
    assert_same(query_all(), sum);
}

TEST(a_store_is_private_and_has_one_writer)
{
    struct store *store = open_store(&roomy), *second = NULL;
    struct stat status;

    assert_int_equal(stat("s", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    assert_fails(store_open("s", &roomy, &silent, &second), "another agent");
    store_close(store);
    store_close(open_store(&roomy));
}

TEST(a_mapping_that_gets_its_range_late_holds_its_earlier_locations)
{
    AUTO(encoder_free) struct encoder encoder = {0};
    AUTO_BYTES struct bytes payload = {0};
    struct decoder *decoder = decoder_new();

    for (uint64_t limit = 0; limit <= 0x1000; limit += 0x1000) {
        AUTO_PROFILE struct profile *profile = cpu_profile_new();
        uint32_t mapping = profile_add_mapping(
            profile,
            &(struct profile_mapping){.limit = limit, .path = profile_add_string(profile, "/a")});
        uint32_t location =
            profile_add_location(profile, mapping, limit ? 0x10 : 0x9000, FRAME_NATIVE);

        add_counted(profile, "a", &location, 1, 1);
        assert_ok(encoder_pack(&encoder, profile, &payload));
        assert_ok(decoder_add(
            decoder, &(struct record){RECORD_INTERVAL, .payload = bytes_span(&payload)}, true));
    }
    assert_ok(profile_check(decoder_profile(decoder)));
    assert_int_equal(total_of(decoder_profile(decoder)), 2);
    decoder_free(decoder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mapping_that_gets_its_range_late_holds_its_earlier_locations),
        IN_SCRATCH(any_range_gives_back_exactly_its_intervals_while_the_writer_runs),
        IN_SCRATCH(a_file_that_moved_adds_nothing_to_the_tables),
        IN_SCRATCH(a_cut_at_any_byte_keeps_the_intervals_before_it),
        IN_SCRATCH(damage_to_any_byte_is_reported_and_costs_nothing),
        IN_SCRATCH(damage_beyond_repair_keeps_the_totals_of_the_other_intervals),
        IN_SCRATCH(forged_columns_give_an_error_or_a_valid_profile),
        IN_SCRATCH(a_newer_version_is_named),
        IN_SCRATCH(a_writer_goes_on_after_a_torn_file),
        IN_SCRATCH(a_write_in_progress_is_no_damage),
        IN_SCRATCH(a_failed_write_costs_one_interval),
        IN_SCRATCH(only_closing_waits_for_the_disk),
        IN_SCRATCH(a_power_loss_costs_only_what_was_not_written_back),
        IN_SCRATCH(a_clock_that_steps_back_loses_nothing),
        IN_SCRATCH(old_intervals_go_and_young_ones_stay),
        IN_SCRATCH(whatever_the_clocks_do_history_stays_for_its_time_and_then_goes),
        IN_SCRATCH(the_size_limit_holds_and_spares_other_files),
        IN_SCRATCH(a_segment_that_was_removed_under_the_writer_is_replaced),
        IN_SCRATCH(a_store_is_private_and_has_one_writer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
