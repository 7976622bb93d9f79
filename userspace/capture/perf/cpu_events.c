#include "capture/perf/cpu_events.h"

#include <errno.h>
#include <event2/event.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "capture/perf/clocks.h"
#include "capture/perf/ring.h"
#include "capture/sizes.h"
#include "event/online_cpus.h"
#include "host/host.h"

struct cpu {
    uint32_t number;
    bool is_sampled;
    struct perf_ring buffer;
    struct sideband_ring ring;
    uint64_t running_ns;
    bool is_dead;
};

struct cpu_events {
    struct event_base *loop;
    struct cpu_events_config config;
    struct cpu_guest guest; /* or zeroed */
    VEC(struct cpu) cpus;
    struct clocks *clocks; /* or NULL */
    size_t ring_bytes;
    bool has_refused_cpu; /* one that came online, at the last try */
};

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct cpu_events *events = context;

    (void)fd, (void)what;
    events->config.on_filling(events->config.context);
}

static struct error *open_sideband(struct cpu_events *events, struct cpu *cpu)
{
    struct perf_ring_config ring = {
        .loop = events->loop,
        .attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
        .is_cpu_wide = true,
        .bytes = events->ring_bytes,
        .wake_bytes = events->ring_bytes / 4,
        .on_filling = on_readable,
        .context = events,
    };

    sideband_request_records(&ring.attr);
    sideband_set_format(&ring.attr);
    TRY(perf_ring_open(&ring, cpu->number, &cpu->buffer));
    cpu->ring.header = cpu->buffer.page;
    return NULL;
}

static struct error *make_clocks(struct cpu_events *events)
{
    const struct capture_config *capture = events->config.capture;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = capture_period_ns(capture),
        .disabled = 1,
        .exclude_idle = !capture->include_idle,
    };

    sideband_set_format(&attr);
    return clocks_new(events->loop, &attr, events->config.program_fd, &events->clocks);
}

static void close_cpu(const struct cpu_events *events, struct cpu *cpu)
{
    if (events->guest.close)
        events->guest.close(events->guest.context, cpu->number);
    clocks_remove_cpu(events->clocks, cpu->number);
    perf_ring_close(&cpu->buffer);
}

/* A process that is sampled on one CPU may map its code on any, so every CPU has a ring. */
static struct error *open_cpu(struct cpu_events *events, uint32_t number)
{
    const struct id_list *wanted = &events->config.capture->target.cpus;
    struct cpu cpu = {.number = number};
    struct error *error = open_sideband(events, &cpu);

    cpu.is_sampled = !wanted->len || id_list_has(wanted, number);
    if (!error && cpu.is_sampled && events->clocks)
        error = clocks_add_cpu(events->clocks, number, cpu.buffer.fd);
    if (!error && cpu.is_sampled && events->guest.open)
        error = events->guest.open(events->guest.context, number, cpu.buffer.fd);
    if (error)
        close_cpu(events, &cpu);
    else
        VEC_PUSH(&events->cpus, cpu);
    return error;
}

static struct error *open_all(struct cpu_events *events)
{
    AUTO_VEC struct id_list online = {0};

    TRY(online_cpus_read(&online));
    VEC_FOR_EACH(number, &events->config.capture->target.cpus) {
        /* One that is only offline is sampled when it comes online. */
        if (*number >= (uint32_t)sysconf(_SC_NPROCESSORS_CONF) && !id_list_has(&online, *number))
            return error_new("CPU %u: no such CPU; see " ONLINE_CPUS_PATH, *number);
    }
    if (events->config.program_fd >= 0 && capture_uses_clock(events->config.capture))
        TRY(make_clocks(events));
    events->ring_bytes = events->config.ring_bytes ?: sizes_sideband_bytes((uint32_t)online.len);
    VEC_FOR_EACH(number, &online) {
        AUTO_ERROR struct error *error = open_cpu(events, *number);

        if (error && error->errnum != ENODEV) /* it has just gone offline */
            return TAKE(error);
    }
    if (!cpu_events_sampled_cpus(events))
        return error_new("every CPU to sample is offline; see " ONLINE_CPUS_PATH);
    return NULL;
}

struct error *cpu_events_open(struct event_base *loop, const struct cpu_events_config *config,
                              struct cpu_events **out)
{
    struct cpu_events *events = xcalloc(1, sizeof(*events));

    *events = (struct cpu_events){.loop = loop, .config = *config};

    struct error *error = open_all(events);

    if (error)
        cpu_events_free(events);
    else
        *out = events;
    return error;
}

void cpu_events_free(struct cpu_events *events)
{
    if (!events)
        return;
    VEC_FOR_EACH(cpu, &events->cpus)
        close_cpu(events, cpu);
    VEC_FREE(&events->cpus);
    clocks_free(events->clocks);
    free(events);
}

struct error *cpu_events_add_guest(struct cpu_events *events, const struct cpu_guest *guest)
{
    events->guest = *guest;
    VEC_FOR_EACH(cpu, &events->cpus) {
        AUTO_ERROR struct error *error =
            cpu->is_sampled ? guest->open(guest->context, cpu->number, cpu->buffer.fd) : NULL;

        if (error && error->errnum != ENODEV)
            return TAKE(error);
    }
    return NULL;
}

void cpu_events_remove_guest(struct cpu_events *events)
{
    VEC_FOR_EACH(cpu, &events->cpus) {
        if (events->guest.close)
            events->guest.close(events->guest.context, cpu->number);
    }
    events->guest = (struct cpu_guest){0};
}

void cpu_events_set_sampling(struct cpu_events *events, bool is_sampling)
{
    clocks_set_running(events->clocks, is_sampling);
}

void cpu_events_collect(struct cpu_events *events)
{
    VEC_FOR_EACH(cpu, &events->cpus)
        sideband_collect(events->config.sideband, &cpu->ring);
}

/* The kernel reads an event on its own CPU, in an interrupt, which has to wait for the sampler.
 * That takes microseconds, where waiting for an RCU grace period takes tens of milliseconds. */
void cpu_events_barrier(struct cpu_events *events)
{
    VEC_FOR_EACH(cpu, &events->cpus) {
        struct {
            uint64_t value;
            uint64_t running_ns;
        } reading = {0};

        /* An event stops for good when its CPU goes offline, even if the CPU comes back. */
        cpu->is_dead = read(cpu->buffer.fd, &reading, sizeof(reading)) != sizeof(reading) ||
                       reading.running_ns == cpu->running_ns;
        cpu->running_ns = reading.running_ns;
    }
    if (events->guest.barrier)
        events->guest.barrier(events->guest.context);
}

static bool is_open(const struct cpu_events *events, uint32_t number)
{
    VEC_FOR_EACH(cpu, &events->cpus) {
        if (cpu->number == number)
            return true;
    }
    return false;
}

static bool all_possible_are_alive(const struct cpu_events *events)
{
    VEC_FOR_EACH(cpu, &events->cpus) {
        if (cpu->is_dead)
            return false;
    }
    return events->cpus.len == events->config.possible_cpus;
}

static void warn_of_refusal(const struct cpu_events *events, uint32_t number,
                            const struct error *error)
{
    AUTO_ERROR struct error *cause = host_diagnose(error->errnum);

    notice(events->config.notices, NOTICE_WARNING, "CPU %u came online and is not sampled: %s",
           number, (cause ? cause : error)->message);
}

void cpu_events_follow_hotplug(struct cpu_events *events, uint64_t since_ns)
{
    if (all_possible_are_alive(events))
        return;

    AUTO_VEC struct id_list online = {0};
    AUTO_ERROR struct error *unreadable = online_cpus_read(&online);
    size_t kept = 0;
    bool has_refused = false;

    if (unreadable)
        return;
    VEC_FOR_EACH(cpu, &events->cpus) {
        if (!cpu->is_dead) {
            events->cpus.items[kept++] = *cpu;
            continue;
        }
        sideband_collect(events->config.sideband, &cpu->ring);
        close_cpu(events, cpu);
    }
    events->cpus.len = kept;
    VEC_FOR_EACH(number, &online) {
        if (is_open(events, *number))
            continue;

        /* A CPU that cannot be opened yet is tried again next time. */
        AUTO_ERROR struct error *error = open_cpu(events, *number);

        if (!error) {
            sideband_note_loss(events->config.sideband, since_ns);
        } else if (error->errnum != ENODEV) {
            if (!events->has_refused_cpu)
                warn_of_refusal(events, *number, error);
            has_refused = true;
        }
    }
    events->has_refused_cpu = has_refused;
}

uint32_t cpu_events_sampled_cpus(const struct cpu_events *events)
{
    uint32_t count = 0;

    VEC_FOR_EACH(cpu, &events->cpus)
        count += cpu->is_sampled;
    return count;
}
