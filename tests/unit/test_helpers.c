#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/loop.h"
#include "checks.h"
#include "helper/helpers.h"
#include "helper/parcel.h"

#define SUBJECT(number) ((struct errand_subjects){.first = (number)})

/* Replies with the next byte of its descriptor. */
static void read_byte(const struct errand_message *request, struct errand_message *reply)
{
    uint8_t byte;

    if (read(request->fds[0], &byte, 1) == 1)
        VEC_PUSH(&reply->data, byte);
}

static void echo(const struct errand_message *request, struct errand_message *reply)
{
    VEC_APPEND(&reply->data, request->data.items, request->data.len);
}

static void die(const struct errand_message *request, struct errand_message *reply)
{
    (void)request, (void)reply;
    raise(SIGKILL);
}

static void collect(void *bytes, struct errand_message *reply)
{
    VEC_APPEND((struct bytes *)bytes, reply->data.items, reply->data.len);
}

static void assert_echoes(struct helpers *helpers, uint64_t subject, size_t len)
{
    AUTO_FREE uint8_t *input = memset(xcalloc(len, 1), 'x', len);
    AUTO_MESSAGE struct errand_message reply = {0};

    assert_int_equal(helpers_run(helpers, SUBJECT(subject),
                                 &(struct errand){echo, .input = {input, len}}, &reply),
                     ERRAND_DONE);
    assert_int_equal(reply.data.len, len);
    assert_memory_equal(reply.data.items, input, len);
}

TEST(an_errand_that_blocks_holds_up_only_its_subject)
{
    AUTO_LOOP struct event_base *loop = event_base_new();
    struct helpers *helpers = helpers_new(loop);
    AUTO_BYTES struct bytes got = {0}, cancelled = {0};
    AUTO_MESSAGE struct errand_message reply = {0};
    int ends[2];

    assert_int_equal(pipe(ends), 0);

    struct errand errand = {read_byte, .fds = {ends[0]}, .fd_count = 1, .done = collect};

    for (int i = 0; i < 3; i++) {
        errand.context = i == 1 ? &cancelled : &got;
        assert_int_equal(helpers_run(helpers, SUBJECT(1), &errand, &reply), ERRAND_LATE);
    }
    close(ends[0]);
    helpers_cancel(helpers, &cancelled);
    assert_int_equal(helpers_run(helpers, SUBJECT(1), &(struct errand){.run = echo}, &reply),
                     ERRAND_FAILED);
    assert_echoes(helpers, 2, 4 * MIB);

    assert_int_equal(write(ends[1], "ab", 2), 2);
    while (got.len < 2)
        event_base_loop(loop, EVLOOP_ONCE);
    assert_memory_equal(got.items, "ab", 2);
    assert_int_equal(cancelled.len, 0);
    assert_echoes(helpers, 1, 1);
    close(ends[1]);
    helpers_free(helpers);
}

TEST(one_group_cannot_take_all_helpers)
{
    AUTO_LOOP struct event_base *loop = event_base_new();
    struct helpers *helpers = helpers_new(loop);
    AUTO_BYTES struct bytes got = {0};
    AUTO_MESSAGE struct errand_message reply = {0};
    int ends[2];

    assert_int_equal(pipe(ends), 0);

    struct errand errand = {read_byte, .fds = {ends[0]}, .fd_count = 1, .done = collect,
                            .context = &got};

    for (uint64_t i = 1; i <= 200; i++) {
        struct errand_subjects subjects = {.first = i, .second = i, .group = 7};

        assert_int_equal(helpers_run(helpers, subjects, &errand, &reply), ERRAND_LATE);
    }
    assert_echoes(helpers, 1000, 1);
    close(ends[0]);
    close(ends[1]);
    helpers_free(helpers);
}

TEST(a_helper_that_dies_fails_one_errand)
{
    AUTO_LOOP struct event_base *loop = event_base_new();
    struct helpers *helpers = helpers_new(loop);
    AUTO_MESSAGE struct errand_message reply = {0};

    assert_int_equal(helpers_run(helpers, SUBJECT(1), &(struct errand){.run = die}, &reply),
                     ERRAND_FAILED);
    assert_echoes(helpers, 2, 1);
    helpers_free(helpers);
}

TEST(a_helper_holds_none_of_our_descriptors)
{
    AUTO_LOOP struct event_base *loop = event_base_new();
    struct helpers *helpers = helpers_new(loop);
    int ends[2];
    char byte;

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_echoes(helpers, 1, 1);
    close(ends[1]);
    assert_int_equal(read(ends[0], &byte, 1), 0);
    close(ends[0]);
    helpers_free(helpers);
}

TEST(a_parcel_gives_its_file_again_and_again_and_closes_it_at_last)
{
    int ends[2];
    char bytes[3];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);

    int parcel = parcel_wrap(ends[1]);

    for (int i = 0; i < 2; i++) {
        AUTO_FD int writer = parcel_peek(parcel);

        assert_int_equal(write(writer, "x", 1), 1);
    }
    assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 2);
    assert_int_equal(read(ends[0], bytes, sizeof(bytes)), -1);
    close(parcel);
    assert_int_equal(read(ends[0], bytes, sizeof(bytes)), 0);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_errand_that_blocks_holds_up_only_its_subject),
        cmocka_unit_test(one_group_cannot_take_all_helpers),
        cmocka_unit_test(a_helper_that_dies_fails_one_errand),
        cmocka_unit_test(a_helper_holds_none_of_our_descriptors),
        cmocka_unit_test(a_parcel_gives_its_file_again_and_again_and_closes_it_at_last),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
