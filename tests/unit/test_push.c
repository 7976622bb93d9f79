#include "checks.h"
#include "profile_builder.h"

#include <event2/event.h>

#include "agent/push/push_labels.h"
#include "agent/push/push_protocols.h"
#include "base/clock.h"
#include "io/unpack.h"
#include "profile/frames.h"
#include "profile/levels.h"

#define REQUESTS(name)                                                                             \
    AUTO(push_requests_free) struct push_requests name = TAILQ_HEAD_INITIALIZER(name)
#define NO_RECEIVER "http://127.0.0.1:1" /* no test here gets as far as a request */

/* Names of random letters, which hardly compress. */
static struct profile *random_profile(size_t stacks, size_t name_len)
{
    struct profile *profile = cpu_profile_new();
    AUTO_FREE char *name = xcalloc(name_len + 1, 1);
    uint64_t seed = 1;

    for (size_t i = 0; i < stacks; i++) {
        for (size_t at = 0; at < name_len; at++)
            name[at] = (char)('0' + random_next(&seed) % 64);
        add_named(profile, "app", name, 3);
    }
    return profile;
}

static void assert_requests(const struct push_requests *requests, size_t count, uint64_t samples)
{
    for (struct push_request *request = TAILQ_FIRST(requests); request;
         request = TAILQ_NEXT(request, link)) {
        AUTO_PROFILE struct profile *profile = profile_new();

        assert_ok(push_request_unpack(request, profile));
        assert_in_range(profile_sample_count(profile), 1, PUSH_MAX_STACKS);
        assert_int_equal(request->samples, 3 * profile_sample_count(profile));
        samples -= request->samples;
        count--;
    }
    assert_int_equal(count, 0);
    assert_int_equal(samples, 0);
}

TEST(a_profile_is_cut_by_service_and_size)
{
    AUTO_PROFILE struct profile *many = random_profile(100, 8);
    AUTO_PROFILE struct profile *large = random_profile(20, 50000);
    REQUESTS(of_many);
    REQUESTS(of_large);
    REQUESTS(halves);

    add_named(many, "other", "main", 3);
    assert_ok(push_requests_cut(many, PUSH_PYROSCOPE, &of_many));
    assert_requests(&of_many, 2, 303);
    assert_ok(push_requests_cut(large, PUSH_PYROSCOPE, &of_large));
    assert_requests(&of_large, 2, 60);
    assert_ok(push_request_halve(TAILQ_FIRST(&of_many), &halves));
    assert_requests(&halves, 2, 300);
    assert_fails(push_request_halve(TAILQ_LAST(&of_many, push_requests), &halves), "single stack");
}

TEST(the_requests_of_a_series_have_few_stacks_and_a_millisecond_each)
{
    AUTO_PROFILE struct profile *profile = cpu_profile_new();
    uint32_t locations[200];
    int64_t last_ms = -1;
    REQUESTS(requests);
    REQUESTS(halves);

    profile->duration_ns = 100 * NS_PER_MS;
    for (size_t i = 0; i < ARRAY_LEN(locations); i++)
        locations[i] = profile_add_location(profile, 0, i, FRAME_NATIVE);
    for (size_t i = 0; i < PUSH_MAX_STACKS + 8000; i++)
        add_counted(profile, "app", (uint32_t[]){locations[i % 200], locations[i / 200]}, 2, 3);
    assert_ok(push_requests_cut(profile, PUSH_PYROSCOPE, &requests));
    assert_requests(&requests, 2, 3 * (PUSH_MAX_STACKS + 8000));
    for (struct push_request *request = TAILQ_FIRST(&requests); request;
         request = TAILQ_NEXT(request, link))
        assert_ok(push_request_halve(request, &halves));
    for (struct push_request *half = TAILQ_FIRST(&halves); half; half = TAILQ_NEXT(half, link)) {
        AUTO_PROFILE struct profile *sent = profile_new();

        assert_ok(push_request_unpack(half, sent));
        assert_true(sent->time_ns / (int64_t)NS_PER_MS > last_ms);
        assert_int_equal(sent->time_ns + sent->duration_ns,
                         profile->time_ns + profile->duration_ns);
        last_ms = sent->time_ns / (int64_t)NS_PER_MS;
    }
}

TEST(a_long_stack_keeps_its_leaf_end)
{
    for (size_t depth = PUSH_MAX_FRAMES; depth <= PUSH_MAX_FRAMES + 1; depth++) {
        AUTO_PROFILE struct profile *profile = cpu_profile_new();
        AUTO_PROFILE struct profile *sent = profile_new();
        AUTO_VEC struct frame_names names = {0};
        AUTO_VEC VEC(char) text = {0};
        REQUESTS(requests);

        VEC_APPEND(&text, "leaf", 4);
        for (size_t i = 1; i < depth; i++)
            VEC_APPEND(&text, "|f", 2);
        VEC_PUSH(&text, '\0');
        add_named(profile, "app", text.items, 1);
        assert_ok(push_requests_cut(profile, PUSH_PYROSCOPE, &requests));
        assert_ok(push_request_unpack(TAILQ_FIRST(&requests), sent));
        frames_of_stack(sent, profile_sample(sent, 0).stack, &names);
        assert_int_equal(names.len, PUSH_MAX_FRAMES);
        assert_string_equal(frames_text(sent, names.items[0]), "leaf");
        assert_string_equal(frames_text(sent, names.items[names.len - 1]),
                            depth > PUSH_MAX_FRAMES ? FRAME_NAME_TRUNCATED : "f");
    }
}

/* `given` is KEY=VALUE, with spaces between. */
static void assert_label(const char *given, const char *key, const char *expected)
{
    AUTO_PROFILE struct profile *profile = profile_new();
    AUTO_VEC VEC(struct profile_label) labels = {0};
    AUTO(pairs_free) struct pairs chosen = {0};
    AUTO_FREE char *copy = xstrdup(given);

    for (char *rest = copy; rest;) {
        uint32_t name = profile_add_string(profile, strsep(&rest, "="));

        VEC_PUSH(&labels, {.key = name, .text = profile_add_string(profile, strsep(&rest, " "))});
    }
    push_labels_choose(profile, profile_add_labels(profile, labels.items, labels.len),
                       PUSH_PYROSCOPE, &chosen);
    assert_non_null(pairs_get(&chosen, key));
    assert_string_equal(pairs_get(&chosen, key), expected);
}

TEST(the_service_is_the_most_telling_label)
{
    static const char *const cases[][2] = {
        {"service_name=shop namespace=prod container=web", "shop"},
        {"service.name=shop comm=java", "shop"},
        {"namespace=prod container=web systemd_unit=a.service comm=java", "prod/web"},
        {"systemd_unit=nginx.service comm=worker", "nginx"},
        {"systemd_unit=session-3.scope comm=vim", "vim"},
        {"systemd_unit=user@1000.service comm=vim", "vim"},
        {"comm=kworker/3:1", "kworker"},
        {"comm=/", "/"},
        {"env=prod", "unknown"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_label(cases[i][0], PUSH_SERVICE_LABEL, cases[i][1]);
}

TEST(labels_are_made_to_fit)
{
    AUTO_FREE char *kept = xasprintf("%0*d", PUSH_MAX_LABEL_VALUE_BYTES - 1, 0);
    AUTO_FREE char *given = xasprintf("long=%s\xc3\xa9", kept);

    assert_label("a.b-c=1", "a_b_c", "1");
    assert_label("9x=1", "label_9x", "1");
    assert_label("__name__=1", "label___name__", "1");
    assert_label("..name..=1", "label___name__", "1");
    assert_label(given, "long", kept);
}

TEST(a_base_url_gets_the_path_and_a_full_one_is_kept)
{
    static const char *const cases[][2] = {
        {"http://h:1", "http://h:1/v1development/profiles"},
        {"https://u:p@h/", "https://u:p@h/v1development/profiles"},
        {"http://[::1]?k=/", "http://[::1]/v1development/profiles?k=/"},
        {"http://h/otlp/", "http://h/otlp/v1development/profiles"},
        {"http://h/my/route?k=v", "http://h/my/route?k=v"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *url = push_rules_endpoint(push_rules_of(PUSH_OTLP), cases[i][0]);

        assert_ok(push_config_check(&(struct push_config){.url = cases[i][0]}));
        assert_string_equal(url, cases[i][1]);
    }
}

TEST(a_bad_setting_is_named_without_its_secret)
{
    static const char *const cases[][4] = {
        {"file:///SECRET", "A", "b", "http://"},
        {"http://u:SECRET@/", "A", "b", "no host"},
        {"http://u:SECRET/x@h", "A", "b", "port"},
        {"http://h/SECRET\n", "A", "b", "control character"},
        {"http://h", "Bearer SECRET", "", "header 1: its name"},
        {"http://h", "A", "SECRET\r\nB: c", "line break"},
        {"http://h", "content-type", "SECRET", "set by the protocol"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(pairs_free) struct pairs headers = {0};
        struct push_config config = {.url = cases[i][0], .headers = &headers};

        pairs_set(&headers, cases[i][1], cases[i][2]);

        AUTO_ERROR struct error *failure = push_config_check(&config);

        assert_true(failure && strstr(failure->message, cases[i][3]) &&
                    !strstr(failure->message, "SECRET"));
    }
}

TEST(only_what_cannot_be_stored_yet_or_the_protocol_asks_for_is_sent_again)
{
    static const struct {
        struct http_reply reply;
        enum push_verdict verdicts[PUSH_PROTOCOL_COUNT];
    } cases[] = {
        {{.has_timed_out = true}, {PUSH_TRY_AGAIN, PUSH_TRY_AGAIN}},
        {{.was_sent = true}, {PUSH_UNCONFIRMED, PUSH_TRY_AGAIN}},
        {{.has_timed_out = true, .was_sent = true}, {PUSH_UNCONFIRMED, PUSH_UNCONFIRMED}},
        {{.status = 200, .failure = "cut short"}, {PUSH_ACCEPTED, PUSH_ACCEPTED}},
        {{.status = 500}, {PUSH_UNCONFIRMED, PUSH_UNCONFIRMED}},
        {{.status = 500, .body = {(const uint8_t *)"id 1 failed: resource_exhausted: push", 37}},
         {PUSH_TRY_AGAIN, PUSH_TRY_AGAIN}},
        {{.status = 503}, {PUSH_TRY_AGAIN, PUSH_TRY_AGAIN}},
        {{.status = 504}, {PUSH_UNCONFIRMED, PUSH_TRY_AGAIN}},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        for (enum push_protocol protocol = 0; protocol < PUSH_PROTOCOL_COUNT; protocol++)
            assert_int_equal(push_rules_judge(push_rules_of(protocol), &cases[i].reply),
                             cases[i].verdicts[protocol]);
    }
}

TEST(every_sample_is_counted_when_the_queue_overflows)
{
    const struct notice_sink silence = {0};
    AUTO_PROFILE struct profile *profile = random_profile(40, 50000);
    struct event_base *loop = event_base_new();
    struct pusher *pusher = NULL;

    assert_ok(pusher_new(loop, PUSH_PYROSCOPE, &(struct push_config){.url = NO_RECEIVER}, &silence,
                         &pusher));
    add_named(profile, "a", "oldest", 1);
    for (int i = 0; i < 7; i++) {
        pusher_add(pusher, profile);
        assert_in_range(pusher_read_stats(pusher).queued_bytes, 1, PUSH_QUEUE_BYTES);
    }

    struct push_stats stats = pusher_read_stats(pusher);

    assert_in_range(stats.dropped_samples_queue_full, 121, 2 * 121);
    assert_int_equal(stats.dropped_samples_queue_full + stats.queued_samples, 7 * 121);
    pusher_free(pusher);
    event_base_free(loop);
}

TEST(an_otlp_request_is_packed_only_to_save_room_and_keeps_its_samples)
{
    const struct notice_sink silence = {0};
    AUTO_PROFILE struct profile *profile = random_profile(2000, 8);
    AUTO_BYTES struct bytes body = {0};
    AUTO_BYTES struct bytes later = {0};
    struct event_base *loop = event_base_new();
    struct pusher *pusher = NULL;
    REQUESTS(requests);

    assert_ok(push_requests_cut(profile, PUSH_OTLP, &requests));

    struct push_request *request = TAILQ_FIRST(&requests);
    size_t twice_too_many = 2 * PUSH_QUEUE_BYTES / push_request_memory_bytes(request);

    assert_ok(push_request_write_otlp(request, &body));
    assert_int_equal(request->pprof.len, 0);
    assert_ok(push_request_pack(request));
    assert_requests(&requests, 1, 6000);
    assert_ok(push_request_write_otlp(request, &later));
    assert_ok(unpack_in_place(&body));
    assert_ok(unpack_in_place(&later));
    assert_int_equal(later.len, body.len);

    assert_ok(
        pusher_new(loop, PUSH_OTLP, &(struct push_config){.url = NO_RECEIVER}, &silence, &pusher));
    for (size_t i = 0; i < twice_too_many; i++)
        pusher_add(pusher, profile);
    assert_in_range(pusher_read_stats(pusher).queued_bytes, 1, PUSH_QUEUE_BYTES);
    assert_int_equal(pusher_read_stats(pusher).queued_samples, twice_too_many * 6000);
    pusher_free(pusher);
    event_base_free(loop);
}

/* One stack for each unit of 1 KiB that is in use. */
static struct profile *heap_profile(size_t stacks)
{
    struct profile *profile = profile_new();
    uint32_t locations[200];

    profile_add_sample_type(profile, TYPE_ALLOC_OBJECTS, "count");
    profile_add_sample_type(profile, TYPE_ALLOC_SPACE, "bytes");
    profile_add_sample_type(profile, TYPE_INUSE_OBJECTS, "count");
    profile_add_sample_type(profile, TYPE_INUSE_SPACE, "bytes");
    profile->default_sample_type = profile_add_string(profile, TYPE_INUSE_SPACE);
    profile->time_ns = 1000 * NS_PER_SECOND;
    profile->duration_ns = 10 * NS_PER_SECOND;
    for (size_t i = 0; i < ARRAY_LEN(locations); i++)
        locations[i] = profile_add_location(profile, 0, i, FRAME_NATIVE);
    for (size_t i = 0; i < stacks; i++) {
        uint32_t stack =
            profile_add_stack(profile, (uint32_t[]){locations[i % 200], locations[i / 200]}, 2);

        profile_add_sample(profile, (struct profile_sample){stack, 0},
                           (int64_t[]){1, 1024, 1, 1024});
    }
    return profile;
}

TEST(the_requests_of_a_reading_keep_its_time_and_differ_by_a_label)
{
    AUTO_PROFILE struct profile *profile = heap_profile(PUSH_MAX_STACKS + 8000);
    const char *const names[] = {"1.1", "1.2", "2.1", "2.2", NULL};
    const char *const *name = names;
    int64_t bytes = 0;
    REQUESTS(requests);
    REQUESTS(halves);

    assert_ok(push_requests_cut(profile, PUSH_PYROSCOPE, &requests));
    for (struct push_request *request = TAILQ_FIRST(&requests); request;
         request = TAILQ_NEXT(request, link))
        assert_ok(push_request_halve(request, &halves));
    for (struct push_request *half = TAILQ_FIRST(&halves); half; half = TAILQ_NEXT(half, link)) {
        AUTO_PROFILE struct profile *sent = profile_new();

        assert_ok(push_request_unpack(half, sent));
        assert_int_equal(sent->time_ns, profile->time_ns);
        assert_non_null(*name);
        for (uint32_t i = 0; i < profile_sample_count(sent); i++) {
            const struct profile_label *part =
                profile_find_label(sent, profile_sample(sent, i).labels, PUSH_PART_LABEL);

            assert_non_null(part);
            assert_string_equal(profile_string(sent, part->text), *name);
            bytes += profile_values(sent, i)[3];
        }
        name++;
    }
    assert_null(*name);
    assert_int_equal(bytes, 1024 * (PUSH_MAX_STACKS + 8000));
}

TEST(otlp_gets_levels_only_from_a_reading)
{
    AUTO_PROFILE struct profile *profile = heap_profile(3);
    REQUESTS(requests);

    assert_ok(push_requests_cut(profile, PUSH_OTLP, &requests));
    levels_set_unread(profile);
    assert_ok(push_requests_cut(profile, PUSH_OTLP, &requests));
    assert_int_equal(TAILQ_FIRST(&requests)->part_count, 4);
    assert_int_equal(TAILQ_LAST(&requests, push_requests)->part_count, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_profile_is_cut_by_service_and_size),
        cmocka_unit_test(the_requests_of_a_series_have_few_stacks_and_a_millisecond_each),
        cmocka_unit_test(a_long_stack_keeps_its_leaf_end),
        cmocka_unit_test(the_service_is_the_most_telling_label),
        cmocka_unit_test(labels_are_made_to_fit),
        cmocka_unit_test(a_base_url_gets_the_path_and_a_full_one_is_kept),
        cmocka_unit_test(a_bad_setting_is_named_without_its_secret),
        cmocka_unit_test(only_what_cannot_be_stored_yet_or_the_protocol_asks_for_is_sent_again),
        cmocka_unit_test(every_sample_is_counted_when_the_queue_overflows),
        cmocka_unit_test(an_otlp_request_is_packed_only_to_save_room_and_keeps_its_samples),
        cmocka_unit_test(the_requests_of_a_reading_keep_its_time_and_differ_by_a_label),
        cmocka_unit_test(otlp_gets_levels_only_from_a_reading),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
