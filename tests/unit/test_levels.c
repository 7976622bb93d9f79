#include "checks.h"
#include "heap_builder.h"
#include "profile_builder.h"

#include <math.h>

#include "format/formats.h"
#include "format/input.h"
#include "io/unpack.h"
#include "profile/merge.h"
#include "profile/readings.h"
#include "profile/values.h"
#include "report/difference.h"
#include "store/store.h"
#include "web/chart.h"

#define SECOND_NS INT64_C(1000000000)
#define START_NS (1700000000 * SECOND_NS)
#define SECONDS 24
#define PROCESSES 3

static const struct notice_sink silent = {0};

static int64_t total(const struct profile *profile, const char *type)
{
    size_t index;

    assert_ok(profile_value_index(profile, type, &index));
    return profile_value_total(profile, index);
}

/* Blocks are of 1 byte. */
struct second {
    bool has_heap, is_read;
    int64_t allocated[PROCESSES], held[PROCESSES];
};

/* The streams change as they would at reloads, and processes come and go. */
static void write_history(const char *folder, uint64_t seed, struct second *seconds)
{
    struct store *store = NULL;
    uint64_t kept = 0;

    assert_ok(store_open(folder, &(struct store_limits){UINT64_MAX, UINT64_MAX}, &silent, &store));
    for (int at = 0; at < SECONDS; at++) {
        struct second *second = &seconds[at];

        kept = at % 4 ? kept : random_next(&seed) % 3;
        *second = (struct second){.has_heap = kept, .is_read = kept && random_next(&seed) % 3 == 0};

        AUTO_PROFILE struct profile *interval =
            kept ? heap_profile_new(kept == 2) : cpu_profile_new();

        for (int pid = 0; kept && pid < PROCESSES; pid++) {
            if (random_next(&seed) % 2)
                continue;
            second->allocated[pid] = (int64_t)(random_next(&seed) % 3);
            second->held[pid] = (int64_t)(1 + random_next(&seed) % 1000);
            add_heap_site(interval,
                          (struct heap_site){"app", pid + 1, "keep", 1, second->allocated[pid],
                                             second->held[pid], 1});
        }
        if (kept && !second->is_read)
            levels_set_unread(interval);
        interval->time_ns = START_NS + at * SECOND_NS;
        interval->duration_ns = SECOND_NS;
        assert_ok(store_append(store, interval));
    }
    store_close(store);
}

struct truth {
    bool has_heap;
    int64_t allocated, held, read_ns;
};

/* Of the first `processes`. */
static struct truth truth_of(const struct second *seconds, int from, int to, int processes)
{
    struct truth truth = {.read_ns = LEVELS_UNREAD};

    for (int at = from; at < to; at++) {
        truth.has_heap |= seconds[at].has_heap;
        if (seconds[at].is_read) {
            truth.held = 0;
            truth.read_ns = START_NS + (at + 1) * SECOND_NS;
        }
        for (int pid = 0; pid < processes; pid++) {
            truth.allocated += seconds[at].allocated[pid];
            truth.held += seconds[at].is_read ? seconds[at].held[pid] : 0;
        }
    }
    return truth;
}

static struct profile *through_pprof(const struct profile *profile)
{
    AUTO_BYTES struct bytes file = {0};
    struct profile *read = NULL;

    assert_ok(format_write_bytes(format_by_name("pprof"), profile, NULL, &file));
    assert_ok(unpack_in_place(&file));
    assert_ok(input_decode(&file, &read));
    return read;
}

static void check_range(const char *folder, const struct second *seconds, int from, int to,
                        const struct profile_filter *first_only)
{
    struct truth truth = truth_of(seconds, from, to, first_only ? 1 : PROCESSES);
    struct store_query query = {START_NS + from * SECOND_NS, START_NS + to * SECOND_NS, first_only,
                                TYPE_INUSE_SPACE, NULL};
    AUTO_PROFILE struct profile *stored = NULL;

    if (!truth.has_heap) {
        assert_fails(store_query(folder, &query, &silent, &stored), "no sample type");
        return;
    }
    assert_ok(store_query(folder, &query, &silent, &stored));

    AUTO_PROFILE struct profile *profile = through_pprof(stored);

    assert_int_equal(total(profile, TYPE_ALLOC_SPACE), truth.allocated);
    assert_int_equal(total(profile, TYPE_INUSE_SPACE), truth.held);
    assert_int_equal(levels_are_read(profile) ? levels_time_ns(profile) : LEVELS_UNREAD,
                     truth.read_ns);
    assert_int_equal(profile->sample_types.len, 4);
    assert_int_equal(heap_rate(profile), HEAP_RATE);
}

TEST(a_range_has_its_last_reading_and_the_sum_of_its_allocations)
{
    struct profile_filter *filter = profile_filter_new();

    assert_ok(profile_filter_add(filter, "pid", "1"));
    for (uint64_t seed = 1; seed <= 6; seed++) {
        AUTO_FREE char *folder = xasprintf("store-%d", (int)seed);
        struct second seconds[SECONDS];
        uint64_t chance = seed * 0x9e3779b97f4a7c15;

        write_history(folder, chance, seconds);
        for (int round = 0; round < 30; round++) {
            int from = (int)(random_next(&chance) % SECONDS);
            int to = from + 1 + (int)(random_next(&chance) % (uint64_t)(SECONDS - from));

            check_range(folder, seconds, from, to, round % 2 ? filter : NULL);
        }
    }
    profile_filter_free(filter);
}

TEST(the_last_readings_of_two_hosts_add_up)
{
    const char *const folders[] = {"a", "b", "./a"};
    struct second a[SECONDS], b[SECONDS];
    struct store_query query = {0, INT64_MAX, NULL, TYPE_INUSE_SPACE, NULL};
    AUTO_PROFILE struct profile *sum = NULL;

    write_history("a", 0x9e3779b97f4a7c15, a);
    write_history("b", 0x2545f4914f6cdd1d, b);

    int64_t in_a = truth_of(a, 0, SECONDS, PROCESSES).held,
            in_b = truth_of(b, 0, SECONDS, PROCESSES).held;

    assert_true(in_a && in_b);
    assert_ok(store_query_all(folders, ARRAY_LEN(folders), &query, &silent, &sum));
    assert_int_equal(total(sum, TYPE_INUSE_SPACE), in_a + in_b);
}

TEST(a_bucket_of_the_chart_has_its_last_reading)
{
    struct second seconds[SECONDS];
    /* The buckets' edges lie between the readings. */
    struct store_query query = {START_NS + SECOND_NS / 2,
                                START_NS + SECONDS * SECOND_NS + SECOND_NS / 2, NULL,
                                TYPE_INUSE_SPACE, NULL};
    json_t *chart = NULL;

    write_history("store", 0x9e3779b97f4a7c15, seconds);
    assert_ok(chart_read("store", &query, SECONDS / 8, &chart));

    json_t *values = json_object_get(json_array_get(json_object_get(chart, "series"), 0), "cpuMs");

    for (int bucket = 0; bucket < SECONDS / 8; bucket++) {
        struct truth truth = truth_of(seconds, 8 * bucket, 8 * bucket + 8, PROCESSES);
        json_t *read_ms = json_array_get(json_object_get(chart, "readMs"), (size_t)bucket);

        assert_int_equal(json_real_value(json_array_get(values, (size_t)bucket)), truth.held);
        assert_int_equal(json_integer_value(read_ms),
                         truth.read_ns > 0 ? truth.read_ns / 1000000 - 1 : 0);
    }
    json_decref(chart);
}

struct file {
    int start_s;
    int64_t pid, held;
    const char *host;
};

/* Each file lasts a second, and allocates 1 byte. */
static int64_t held_in_sum(const struct file *files, size_t count)
{
    AUTO_VEC VEC(struct named_profile) profiles = {0};
    int64_t held = 0;

    for (const struct file *file = files; file < files + count; file++) {
        struct profile *profile = heap_profile_new(false);

        profile->time_ns = START_NS + file->start_s * SECOND_NS;
        profile->duration_ns = SECOND_NS;
        add_heap_site(profile, (struct heap_site){"app", file->pid, "keep", 1, 1, file->held, 0});
        if (file->host)
            VEC_PUSH(&profile->comments, profile_add_string(profile, file->host));
        VEC_PUSH(&profiles, {"file", profile});
    }
    readings_keep_last(profiles.items, profiles.len, &silent);
    VEC_FOR_EACH(file, &profiles) {
        assert_int_equal(total(file->profile, TYPE_ALLOC_SPACE), 1);
        held += total(file->profile, TYPE_INUSE_SPACE);
        profile_free(file->profile);
    }
    return held;
}

TEST(files_of_one_process_do_not_add_up_and_those_of_others_do)
{
    AUTO_FREE char *here = readings_host_comment();
    const char *there = "heap of host 0123456789abcdef";

    assert_non_null(here);
    assert_int_equal(held_in_sum((struct file[]){{9, 7, 1, here}, {0, 7, 2, here}}, 2), 1);
    assert_int_equal(held_in_sum((struct file[]){{9, 7, 1, here}, {0, 8, 2, here}}, 2), 3);
    assert_int_equal(held_in_sum((struct file[]){{9, 7, 1, here}, {0, 7, 2, there}}, 2), 3);
    /* In a series, a process that the last file lacks has gone. */
    assert_int_equal(
        held_in_sum((struct file[]){{2, 9, 1, NULL}, {0, 7, 2, NULL}, {1, 8, 4, NULL}}, 3), 1);
}

/* The estimate of `count` blocks, each of which is sampled by chance, as the sampler does it. */
static int64_t estimate(int64_t size, int count, uint64_t *seed)
{
    double chance = -expm1(-(double)size / HEAP_RATE), taken = 0;

    while (count--)
        taken += (double)(random_next(seed) >> 11) * 0x1p-53 < chance;
    return llround(taken / chance);
}

static void add_sampled(struct profile *profile, const char *function, int64_t size, int count,
                        uint64_t *seed)
{
    add_heap_site(profile,
                  (struct heap_site){"app", 1, function, size, 0, estimate(size, count, seed), 0});
}

TEST(chance_is_marked_as_noise_and_growth_is_not)
{
    const struct table_keys keys = {{{TABLE_KEY_SYMBOL, "symbol"}}, 1};
    uint64_t seed = 0x9e3779b97f4a7c15;
    int false_alarms = 0;

    for (int round = 0; round < 200; round++) {
        AUTO_PROFILE struct profile *before = heap_profile_new(false);
        AUTO_PROFILE struct profile *after = heap_profile_new(false);
        AUTO_DIFFERENCE struct difference difference = {0};
        size_t value = 2 + (size_t)round % 2;

        for (int side = 0; side < SIDE_COUNT; side++) {
            struct profile *profile = side ? after : before;

            add_sampled(profile, "small", 16 << 10, 2000, &seed);
            add_sampled(profile, "medium", 512 << 10, 100, &seed);
            add_sampled(profile, "leak", 64 << 10, side ? 2000 : 500, &seed);
            add_sampled(profile, "leak of huge blocks", 64 << 20, side ? 41 : 40, &seed);
        }
        difference_build(&(struct difference_request){{before, after}, {value, value}, &keys, true},
                         &difference);
        assert_true(difference.is_tested);
        VEC_FOR_EACH(row, &difference.rows) {
            if (strstr(row->cells[0], "leak"))
                assert_false(row->self.is_noise);
            else
                false_alarms += !row->self.is_noise;
        }
    }
    assert_in_range(false_alarms, 0, 200 * NOISE_LEVEL);
}

static struct profile *second_at(int start_s)
{
    struct profile *profile = heap_profile_new(false);

    profile->time_ns = START_NS + start_s * SECOND_NS;
    profile->duration_ns = SECOND_NS;
    return profile;
}

TEST(blocks_that_both_readings_hold_add_no_noise)
{
    /* Numbers of blocks between the readings. The leak adds 16 MiB to 400. */
    static const struct {
        const char *function;
        int64_t size;
        int kept, freed, added, passing;
    } sites[] = {
        {"leak", 128 << 10, 3200, 0, 128, 0},    {"cache", 128 << 10, 800, 200, 200, 0},
        {"replaced", 128 << 10, 0, 800, 800, 0}, {"busy", 128 << 10, 400, 100, 100, 200},
        {"mixed", 64 << 20, 50, 0, 0, 0},        {"mixed", 128 << 10, 0, 200, 200, 0},
    };
    const struct table_keys keys = {{{TABLE_KEY_SYMBOL, "symbol"}}, 1};
    uint64_t seed = 0x9e3779b97f4a7c15;
    int false_alarms = 0, found[2] = {0};

    for (int round = 0; round < 400; round++) {
        bool has_gap = round % 4 == 3;
        AUTO_PROFILE struct profile *before = second_at(0);
        AUTO_PROFILE struct profile *after = second_at(1 + has_gap);
        AUTO_DIFFERENCE struct difference difference = {0};
        size_t value = 2 + (size_t)round / 4 % 2;

        for (size_t i = 0; i < ARRAY_LEN(sites); i++) {
            struct heap_site site = {"app", 1, sites[i].function, sites[i].size, 0, 0, 0};
            int64_t kept = estimate(site.size, sites[i].kept, &seed);
            int64_t added = estimate(site.size, sites[i].added, &seed);

            site.held = kept + estimate(site.size, sites[i].freed, &seed);
            add_heap_site(before, site);
            site.held = kept + added;
            site.allocated = added + estimate(site.size, sites[i].passing, &seed);
            add_heap_site(after, site);
        }
        difference_build(&(struct difference_request){{before, after}, {value, value}, &keys, true},
                         &difference);
        VEC_FOR_EACH(row, &difference.rows)
            *(strcmp(row->cells[0], "leak") ? &false_alarms : &found[has_gap]) +=
                !row->self.is_noise;
    }
    assert_in_range(false_alarms, 0, 400 * NOISE_LEVEL);
    assert_in_range(found[false], 297, 300);
    assert_int_equal(found[true], 0);
}

TEST(only_a_profile_of_all_the_time_between_two_readings_bridges_them)
{
    AUTO_PROFILE struct profile *earlier = second_at(0);
    AUTO_PROFILE struct profile *later = second_at(1);

    add_heap_site(earlier, (struct heap_site){"app", 1, "keep", 1, 1, 1, 0});
    add_heap_site(later, (struct heap_site){"app", 2, "keep", 1, 1, 1, 0});
    assert_false(readings_are_bridged(earlier, later));
    add_heap_site(later, (struct heap_site){"app", 1, "keep", 1, 1, 1, 0});
    assert_true(readings_are_bridged(earlier, later));
    assert_false(readings_are_bridged(later, earlier));
    later->levels_ns = START_NS + 3 * SECOND_NS;
    assert_false(readings_are_bridged(earlier, later));
    later->levels_ns = 0;
    VEC_PUSH(&earlier->comments, profile_add_string(earlier, "heap of host 1"));
    VEC_PUSH(&later->comments, profile_add_string(later, "heap of host 2"));
    assert_false(readings_are_bridged(earlier, later));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_range_has_its_last_reading_and_the_sum_of_its_allocations),
        IN_SCRATCH(the_last_readings_of_two_hosts_add_up),
        IN_SCRATCH(a_bucket_of_the_chart_has_its_last_reading),
        cmocka_unit_test(files_of_one_process_do_not_add_up_and_those_of_others_do),
        cmocka_unit_test(chance_is_marked_as_noise_and_growth_is_not),
        cmocka_unit_test(blocks_that_both_readings_hold_add_no_noise),
        cmocka_unit_test(only_a_profile_of_all_the_time_between_two_readings_bridges_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
