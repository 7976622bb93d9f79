#include "helper/helpers.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/children.h"
#include "base/clock.h"
#include "base/loop.h"

#define HELPER_NAME "cbpfprof-files"
#define LOOK_PERIOD_MS 2
#define MAX_BLOCKED_MS 10

/* A helper that only waits for a CPU is no reason for another. */
#define MAX_WAIT_NS (2 * NS_PER_SECOND)

/* In all, the loop waits for blocked helpers a quarter of the time, and this long in one go. */
#define BLOCKED_SHARE 4
#define BLOCKED_BURST_NS (30 * NS_PER_MS)

#define MAX_LATE_HELPERS 64
#define MAX_LATE_HELPERS_OF_GROUP 16
#define WITNESSES_OF_BLOCKED_FILE 3 /* fewer may each be late for their own process's sake */
#define MAX_LATE_ERRANDS 1024       /* of each */

struct late_helper {
    struct helper *helper;
    struct errand_subjects subjects;
    bool is_outdated; /* it is from before helpers_renew */
};

struct helpers {
    struct event_base *loop;
    struct helper *prompt; /* it has no errand between calls; or NULL */
    VEC(struct late_helper) late;
    struct dying_children dying;
    struct event *review;
    uint64_t patience_spent_until_ns;
    bool has_failed; /* the last helper died, or could not be forked */
};

static struct helper *find_late(const struct helpers *helpers, struct errand_subjects subjects)
{
    size_t witnesses = 0, of_group = 0;

    VEC_FOR_EACH(late, &helpers->late) {
        if (!helper_errand_count(late->helper))
            continue;
        witnesses += subjects.second && late->subjects.second == subjects.second;
        of_group += subjects.group && late->subjects.group == subjects.group;
        if (late->subjects.first == subjects.first || witnesses == WITNESSES_OF_BLOCKED_FILE ||
            of_group == MAX_LATE_HELPERS_OF_GROUP)
            return late->helper;
    }
    return NULL;
}

/* It runs from a timer, because a helper cannot be freed from within its own `done`. */
static void review(evutil_socket_t fd, short what, void *context)
{
    struct helpers *helpers = context;
    size_t kept = 0;

    (void)fd, (void)what;
    VEC_FOR_EACH(late, &helpers->late) {
        if (helper_errand_count(late->helper))
            helpers->late.items[kept++] = *late;
        else
            helper_free(late->helper);
    }
    helpers->late.len = kept;
    if (dying_children_reap(&helpers->dying) || kept)
        loop_arm(helpers->review, NS_PER_SECOND);
}

/* One that is back serves again, which saves a fork for each errand on a slow mount. */
static struct helper *take_returned(struct helpers *helpers)
{
    VEC_FOR_EACH(late, &helpers->late) {
        struct helper *helper = late->helper;

        if (!helper_errand_count(helper) && !late->is_outdated) {
            *late = helpers->late.items[--helpers->late.len];
            return helper;
        }
    }
    return NULL;
}

/* Returns false where the loop has waited enough of late. */
static bool spend_patience(struct helpers *helpers, uint64_t now_ns)
{
    uint64_t until_ns = MAX(helpers->patience_spent_until_ns, now_ns);

    if (until_ns - now_ns > BLOCKED_SHARE * BLOCKED_BURST_NS)
        return false;
    helpers->patience_spent_until_ns = until_ns + NS_PER_MS * BLOCKED_SHARE * LOOK_PERIOD_MS;
    return true;
}

static enum errand_outcome await(struct helpers *helpers, struct errand_message *reply)
{
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + MAX_WAIT_NS;
    unsigned blocked_ms = 0;
    bool is_patient = true;
    bool has_run;

    /* A helper that has just replied is blocked too, so the last look is at its socket. */
    while (!helper_await(helpers->prompt, is_patient ? LOOK_PERIOD_MS : 0, reply, &has_run)) {
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

        if (!is_patient)
            return ERRAND_LATE;
        if (child_is_blocked(helper_pid(helpers->prompt)))
            is_patient =
                (blocked_ms += LOOK_PERIOD_MS) < MAX_BLOCKED_MS && spend_patience(helpers, now_ns);
        is_patient &= now_ns < deadline_ns;
    }
    return has_run ? ERRAND_DONE : ERRAND_FAILED;
}

static void run_here(const struct errand *errand, struct errand_message *reply)
{
    AUTO_BYTES struct bytes data = {0};
    struct errand_message request = {.fd_count = errand->fd_count};

    VEC_APPEND(&data, errand->input.data, errand->input.len);
    VEC_PUSH(&data, '\0');
    request.data = (struct bytes){data.items, errand->input.len, data.capacity};
    for (size_t i = 0; i < errand->fd_count; i++)
        request.fds[i] = errand->fds[i];
    errand->run(&request, reply);
}

enum errand_outcome helpers_run(struct helpers *helpers, struct errand_subjects subjects,
                                const struct errand *errand, struct errand_message *reply)
{
    if (!helpers) {
        run_here(errand, reply);
        return ERRAND_DONE;
    }

    struct helper *late = find_late(helpers, subjects);

    if (late && (!errand->done || helper_errand_count(late) == MAX_LATE_ERRANDS))
        return ERRAND_FAILED;
    if (late) {
        helper_submit(late, errand);
        return ERRAND_LATE;
    }
    if (helpers->has_failed && !spend_patience(helpers, clock_ns(CLOCK_MONOTONIC)))
        return ERRAND_FAILED;
    if (!helpers->prompt)
        helpers->prompt = take_returned(helpers);
    if (!helpers->prompt && helpers->late.len == MAX_LATE_HELPERS)
        return ERRAND_FAILED;
    if (!helpers->prompt)
        helpers->prompt = helper_new(helpers->loop, HELPER_NAME, &helpers->dying);
    helper_submit(helpers->prompt, errand);

    enum errand_outcome outcome = await(helpers, reply);

    helpers->has_failed = outcome == ERRAND_FAILED;
    if (outcome != ERRAND_LATE)
        return outcome;
    VEC_PUSH(&helpers->late, {TAKE(helpers->prompt), subjects, false});
    if (!evtimer_pending(helpers->review, NULL))
        loop_arm(helpers->review, NS_PER_SECOND);
    return errand->done ? ERRAND_LATE : ERRAND_FAILED;
}

void helpers_cancel(struct helpers *helpers, const void *context)
{
    for (size_t i = 0; helpers && i < helpers->late.len; i++)
        helper_cancel(helpers->late.items[i].helper, context);
}

struct helpers *helpers_new(struct event_base *loop)
{
    struct helpers *helpers = xcalloc(1, sizeof(*helpers));

    helpers->loop = loop;
    helpers->review = evtimer_new(loop, review, helpers);
    return helpers;
}

void helpers_free(struct helpers *helpers)
{
    if (!helpers)
        return;
    helper_free(helpers->prompt);
    VEC_FOR_EACH(late, &helpers->late)
        helper_free(late->helper);
    VEC_FREE(&helpers->late);
    dying_children_free(&helpers->dying);
    event_free(helpers->review);
    free(helpers);
}

void helpers_renew(struct helpers *helpers)
{
    VEC_FOR_EACH(late, &helpers->late)
        late->is_outdated = true;
    if (helpers->prompt)
        loop_arm(helpers->review, NS_PER_SECOND);
    helper_free(helpers->prompt);
    helpers->prompt = helper_new(helpers->loop, HELPER_NAME, &helpers->dying);
    helper_start(helpers->prompt);
}
