#include "random_profile.h"

#include "profile/merge.h"
#include "profile/sample_types.h"
#include "profile/streams.h"
#include "profile/values.h"
#include "store/store.h"

#define SECOND_NS INT64_C(1000000000)
#define START_NS (1700000000 * SECOND_NS)
#define BOTH (1u << STREAM_CPU | 1u << STREAM_OFF_CPU)

static const struct notice_sink silent = {0};

/* What an agent with this stream alone makes. */
static struct profile *lone_profile(enum stream_id id, uint64_t seed)
{
    struct profile *profile = random_profile(2 * seed + id, seed % 40);

    if (id == STREAM_OFF_CPU) {
        profile->sample_types.items[1].type = profile_add_string(profile, "off_cpu");
        profile->period_type = profile->sample_types.items[1];
        profile->default_sample_type = profile->period_type.type;
        profile->period = streams[id].period;
    }
    return profile;
}

static struct profile *joint_profile(uint64_t seed)
{
    struct profile_merger *merger = profile_merger_new(NULL);

    for (enum stream_id id = 0; id <= STREAM_OFF_CPU; id++) {
        AUTO_PROFILE struct profile *part = random_profile(2 * seed + id, seed % 40);
        struct value_type count = {profile_add_string(part, "off_cpu_samples"),
                                   part->sample_types.items[0].unit};
        struct value_type time = {profile_add_string(part, "off_cpu"),
                                  part->sample_types.items[1].unit};

        sample_types_derive(part, count, 0, id == STREAM_OFF_CPU);
        sample_types_derive(part, time, 1, id == STREAM_OFF_CPU);
        for (size_t at = 0; id == STREAM_OFF_CPU && at < part->values.len; at += 4)
            part->values.items[at] = part->values.items[at + 1] = 0;
        assert_ok(profile_merger_add(merger, part));
    }

    struct profile *joint = profile_merger_take(merger);

    profile_merger_free(merger);
    return joint;
}

static void assert_same_header(const struct profile *got, const struct profile *expected)
{
    AUTO_FREE char *got_types = sample_types_text(got);
    AUTO_FREE char *expected_types = sample_types_text(expected);

    assert_string_equal(got_types, expected_types);
    assert_string_equal(profile_string(got, got->default_sample_type),
                        profile_string(expected, expected->default_sample_type));
    assert_string_equal(profile_string(got, got->period_type.type),
                        profile_string(expected, expected->period_type.type));
    assert_int_equal(got->period, expected->period);
}

TEST(a_stream_taken_out_is_what_it_would_have_been_alone)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        for (enum stream_id id = 0; id <= STREAM_OFF_CPU; id++) {
            AUTO_PROFILE struct profile *joint = joint_profile(seed);
            AUTO_PROFILE struct profile *alone = lone_profile(id, seed);
            size_t index = streams_find(joint, streams[id].type);
            AUTO_STREAM_VIEW struct profile *view = stream_view_new(joint, index);

            assert_int_equal(streams_count(joint), 2);
            assert_int_equal(streams_count(alone), 1);
            assert_int_equal(stream_sample_total(joint, id), total_of(alone));
            assert_int_equal(profile_samples_taken(joint),
                             stream_sample_total(joint, STREAM_CPU) +
                                 stream_sample_total(joint, STREAM_OFF_CPU));
            assert_same_header(view, alone);
            assert_int_equal(digest_of(view), digest_of(alone));
            stream_view_release(&view);
            streams_keep(joint, index);
            assert_same_header(joint, alone);
            assert_int_equal(digest_of(joint), digest_of(alone));
        }
    }
}

struct history {
    uint64_t digests[STREAM_COUNT];
    int64_t seconds[STREAM_COUNT];
    unsigned newest; /* a bit for each stream */
};

static struct history write_history(const char *folder, uint64_t seed)
{
    struct history history = {0};
    struct store *store = NULL;

    assert_ok(store_open(folder, &(struct store_limits){UINT64_MAX, UINT64_MAX}, &silent, &store));
    for (int64_t second = 0; second < 12; second++) {
        uint64_t drawn = random_next(&seed) % 1000;
        unsigned kept = second ? 1 + random_next(&seed) % BOTH : BOTH;
        AUTO_PROFILE struct profile *interval =
            kept == BOTH ? joint_profile(drawn) : lone_profile(kept >> 1, drawn);

        interval->time_ns = START_NS + second * SECOND_NS;
        interval->duration_ns = SECOND_NS;
        assert_ok(store_append(store, interval));
        for (enum stream_id id = 0; id <= STREAM_OFF_CPU; id++) {
            AUTO_PROFILE struct profile *alone = lone_profile(id, drawn);

            history.digests[id] += kept >> id & 1 ? digest_of(alone) : 0;
            history.seconds[id] += kept >> id & 1;
        }
        history.newest = kept;
    }
    store_close(store);
    return history;
}

static void assert_reads(const char *folder, const char *type, const struct history *history,
                         enum stream_id id)
{
    struct store_query query = {0, INT64_MAX, NULL, type, NULL};
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO_PROFILE struct profile *alone = lone_profile(id, 0);

    assert_ok(store_query(folder, &query, &silent, &profile));
    assert_same_header(profile, alone);
    assert_int_equal(digest_of(profile), history->digests[id]);
    assert_int_equal(profile->duration_ns, history->seconds[id] * SECOND_NS);
}

TEST(a_stream_reads_whole_whatever_was_kept_beside_it)
{
    for (uint64_t seed = 1; seed <= 12; seed++) {
        AUTO_FREE char *folder = xasprintf("store-%d", (int)seed);
        struct history history = write_history(folder, hash_combine(seed, 1) | 1);
        enum stream_id usual = history.newest >> STREAM_CPU & 1 ? STREAM_CPU : STREAM_OFF_CPU;

        assert_reads(folder, "cpu", &history, STREAM_CPU);
        assert_reads(folder, "off_cpu", &history, STREAM_OFF_CPU);
        assert_reads(folder, NULL, &history, usual);
        assert_reads(folder, "samples", &history, usual);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_taken_out_is_what_it_would_have_been_alone),
        IN_SCRATCH(a_stream_reads_whole_whatever_was_kept_beside_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
