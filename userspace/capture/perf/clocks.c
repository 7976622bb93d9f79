#include "capture/perf/clocks.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/vec.h"
#include "capture/perf/tick_plan.h"
#include "event/open.h"

struct cpu_clock {
    uint32_t cpu;
    int fds[TICK_TIMERS];
    struct tick_plan plan;
    uint64_t drawn_ns; /* in running time */
};

struct clocks {
    struct perf_event_attr attr;
    int program_fd;
    VEC(struct cpu_clock) cpus;
    struct tick_dice dice;
    struct event *round_end;
    uint64_t round_ns;     /* 0 before the first */
    uint64_t round_end_ns; /* in running time */
    uint64_t ran_ns;       /* before the last pause */
    uint64_t resumed_ns;
    bool is_running;
};

/* A stopped timer keeps its phase, so a round goes on after a pause. Were it to start afresh, short
 * spells of sampling would never see a tick. */
static uint64_t running_ns(const struct clocks *clocks)
{
    return clocks->ran_ns +
           (clocks->is_running ? clock_ns(CLOCK_MONOTONIC) - clocks->resumed_ns : 0);
}

/* A new period also starts its timer afresh. Each CPU has a draw of its own, or work that all do
 * at once would be seen by all or by none. */
static void draw_periods(struct clocks *clocks, struct cpu_clock *clock)
{
    uint64_t now_ns = running_ns(clocks);

    if (clock->plan.periods_ns[0])
        tick_plan_end_round(&clock->plan, clocks->attr.sample_period, now_ns - clock->drawn_ns);
    clock->drawn_ns = now_ns;
    tick_plan_draw(&clock->plan, &clocks->dice, clocks->attr.sample_period, clocks->round_ns);
    for (size_t i = 0; i < TICK_TIMERS; i++)
        ioctl(clock->fds[i], PERF_EVENT_IOC_PERIOD, &clock->plan.periods_ns[i]);
}

static void begin_round(struct clocks *clocks)
{
    uint64_t now_ns = running_ns(clocks);

    clocks->round_ns = tick_plan_round_ns(&clocks->dice, clocks->attr.sample_period, now_ns);
    clocks->round_end_ns = now_ns + clocks->round_ns;
    loop_arm(clocks->round_end, clocks->round_ns);
    VEC_FOR_EACH(clock, &clocks->cpus)
        draw_periods(clocks, clock);
}

static void on_round_end(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    begin_round(context);
}

static void switch_timers(const struct cpu_clock *clock, bool is_running)
{
    for (size_t i = 0; i < TICK_TIMERS; i++)
        ioctl(clock->fds[i], is_running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void close_timers(struct cpu_clock *clock)
{
    for (size_t i = 0; i < TICK_TIMERS; i++)
        fd_close(&clock->fds[i]);
}

struct error *clocks_new(struct event_base *loop, const struct perf_event_attr *attr,
                         int program_fd, struct clocks **out)
{
    struct clocks *clocks = xcalloc(1, sizeof(*clocks));

    clocks->attr = *attr;
    clocks->program_fd = program_fd;
    clocks->round_end = evtimer_new(loop, on_round_end, clocks);
    if (!clocks->round_end || getrandom(&clocks->dice, sizeof(clocks->dice), GRND_INSECURE) < 0) {
        struct error *error = error_errno(errno, "cannot start the sampling clocks");

        clocks_free(clocks);
        return error;
    }
    *out = clocks;
    return NULL;
}

void clocks_free(struct clocks *clocks)
{
    if (!clocks)
        return;
    VEC_FOR_EACH(clock, &clocks->cpus)
        close_timers(clock);
    VEC_FREE(&clocks->cpus);
    loop_release_event(&clocks->round_end);
    free(clocks);
}

static struct error *open_timer(struct clocks *clocks, uint32_t cpu, int ring_fd, int *fd)
{
    *fd = event_open(&clocks->attr, -1, (int)cpu, -1);
    if (*fd < 0)
        return error_errno(errno, "cannot open a perf event on CPU %u", cpu);
    if (ioctl(*fd, PERF_EVENT_IOC_SET_OUTPUT, ring_fd) ||
        (clocks->program_fd >= 0 && ioctl(*fd, PERF_EVENT_IOC_SET_BPF, clocks->program_fd)))
        return error_errno(errno, "cannot attach the sampler to CPU %u", cpu);
    return NULL;
}

struct error *clocks_add_cpu(struct clocks *clocks, uint32_t cpu, int ring_fd)
{
    struct cpu_clock clock = {.cpu = cpu, .fds = {[0 ... TICK_TIMERS - 1] = -1}};

    for (size_t i = 0; i < TICK_TIMERS; i++) {
        struct error *error = open_timer(clocks, cpu, ring_fd, &clock.fds[i]);

        if (error) {
            close_timers(&clock);
            return error;
        }
    }
    if (clocks->round_ns)
        draw_periods(clocks, &clock);
    if (clocks->is_running)
        switch_timers(&clock, true);
    VEC_PUSH(&clocks->cpus, clock);
    return NULL;
}

void clocks_remove_cpu(struct clocks *clocks, uint32_t cpu)
{
    for (size_t i = 0; clocks && i < clocks->cpus.len; i++) {
        if (clocks->cpus.items[i].cpu == cpu) {
            close_timers(&clocks->cpus.items[i]);
            clocks->cpus.items[i] = clocks->cpus.items[--clocks->cpus.len];
            return;
        }
    }
}

uint64_t clocks_read_lost(const struct clocks *clocks)
{
    uint64_t lost = 0;

    VEC_FOR_EACH(clock, &clocks->cpus) {
        for (size_t i = 0; i < TICK_TIMERS; i++)
            lost += clock_reading_take(clock->fds[i]).lost;
    }
    return lost;
}

struct clock_reading clock_reading_take(int fd)
{
    struct clock_reading reading = {0};

    (void)!read(fd, &reading, sizeof(reading));
    return reading;
}

void clocks_set_running(struct clocks *clocks, bool is_running)
{
    if (!clocks || clocks->is_running == is_running)
        return;
    clocks->ran_ns = running_ns(clocks);
    clocks->resumed_ns = clock_ns(CLOCK_MONOTONIC);
    clocks->is_running = is_running;
    if (!is_running)
        event_del(clocks->round_end);
    else if (clocks->ran_ns < clocks->round_end_ns)
        loop_arm(clocks->round_end, clocks->round_end_ns - clocks->ran_ns);
    else
        begin_round(clocks);
    VEC_FOR_EACH(clock, &clocks->cpus)
        switch_timers(clock, is_running);
}
