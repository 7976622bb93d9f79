/* A backend that a test drives: it plays processes that never ran, through a real session.
 *
 * Events reach the session at once. Counted samples wait for the next drain, as they do in the
 * kernel's count map, so their processes may have changed or ended by then. */
#pragma once

#include <fcntl.h>

#include "base/loop.h"
#include "capture/backend.h"
#include "checks.h"
#include "process/recording.h"
#include "session/session.h"

#define SCRIPT_MAX_CALLERS 4

struct counted_sample {
    struct sample head;
    uint64_t callers[SCRIPT_MAX_CALLERS];
    size_t caller_count;
};

struct script {
    struct event_base *loop;
    struct session_config config;
    struct session *session;
    struct capture_handlers handlers;
    struct recording recording;
    uint64_t now_ns;
    uint64_t samples_taken;
    VEC(struct counted_sample) counted;
    VEC(struct profile *) profiles;
    size_t cuts;
};

/* A region called "own/NAME" shows the test's own program. */
static int script_open_file(void *context, const struct code_region *region)
{
    (void)context;
    return open(strncmp(region->name, "own/", 4) ? region->name : "/proc/self/exe",
                O_RDONLY | O_CLOEXEC);
}

static uint64_t script_now_ns(void *context)
{
    return ((struct script *)context)->now_ns;
}

static struct error *script_open(const struct backend_setup *setup, void **state,
                                 struct backend_traits *traits)
{
    struct script *script = *state = setup->argument;

    script->handlers = *setup->handlers;
    script->recording = (struct recording){
        .open_file = script_open_file, .now_ns = script_now_ns, .context = script};
    *traits =
        (struct backend_traits){.drain_period_ns = NS_PER_MS, .recording = &script->recording};
    return NULL;
}

static void script_close(void *state)
{
    VEC_FREE(&((struct script *)state)->counted);
}

static void script_set_sampling(void *state, bool is_sampling)
{
    (void)state, (void)is_sampling;
}

static inline void script_pass(struct script *script, const struct captured_sample *sample)
{
    script->samples_taken += sample->head->count;
    script->handlers.on_sample(script->handlers.context, sample);
}

/* The count map has no order, so the last comes first. */
static uint64_t script_drain(void *state, bool ends_profile)
{
    struct script *script = state;

    (void)ends_profile;
    while (script->counted.len) {
        const struct counted_sample *counted = &script->counted.items[--script->counted.len];

        script_pass(script, &(struct captured_sample){
                                &counted->head, .user = {counted->callers, counted->caller_count}});
    }
    return ++script->now_ns;
}

static uint64_t script_synced_ns(const void *state)
{
    return ((const struct script *)state)->now_ns;
}

static struct capture_stats script_read_stats(const void *state)
{
    return (struct capture_stats){.samples_taken = ((const struct script *)state)->samples_taken};
}

static void script_take_profile(void *context, struct profile *profile)
{
    assert_ok(profile_check(profile));
    VEC_PUSH(&((struct script *)context)->profiles, profile);
}

static inline void script_start(struct script *script)
{
    static const struct backend_ops backend = {
        .open = script_open,
        .close = script_close,
        .set_sampling = script_set_sampling,
        .drain = script_drain,
        .synced_ns = script_synced_ns,
        .read_stats = script_read_stats,
    };

    script->now_ns = NS_PER_SECOND;
    script->config = (struct session_config){
        .capture = {.frequency_hz = 100, .ignored_runtimes = UINT32_MAX},
        .backend = &backend,
        .backend_argument = script,
        .is_continuous = true, /* for names from symbols alone, which are quicker */
        .on_profile = script_take_profile,
        .context = script,
    };
    assert_ok(loop_new(&script->loop));
    assert_ok(session_open(script->loop, &script->config, &script->session));
    session_resume(script->session);
}

static inline void script_event(struct script *script, struct process_event event)
{
    event.time_ns = ++script->now_ns;
    if (!event.region.name)
        event.region.name = "";
    script->handlers.on_event(script->handlers.context, &event);
}

static inline void script_cut(struct script *script)
{
    script->cuts++;
    session_cut(script->session);
}

/* Waits for every profile, and checks that the counters add up. */
static inline struct session_stats script_finish(struct script *script)
{
    struct session_stats stats;

    session_stop(script->session);
    while (script->profiles.len <= script->cuts)
        event_base_loop(script->loop, EVLOOP_ONCE);
    session_read_stats(script->session, &stats);

    uint64_t accounted = stats.whole_stacks;

    for (size_t i = 0; i < TRUNCATION_REASON_COUNT; i++)
        accounted += stats.truncated[i];
    for (size_t i = 0; i < LOSS_REASON_COUNT; i++)
        accounted += stats.lost[i];
    assert_int_equal(accounted, stats.samples_taken);
    return stats;
}

static inline void script_free(struct script *script)
{
    session_free(script->session);
    VEC_FOR_EACH(profile, &script->profiles)
        profile_free(*profile);
    VEC_FREE(&script->profiles);
    loop_release(&script->loop);
}
