#include "capture/sizes.h"

#include <stdlib.h>
#include <sys/param.h>

#include "abi/sample.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#define MAX_STACK_PATH "/proc/sys/kernel/perf_event_max_stack"

#define DRAIN_USUAL_PERIOD_NS (500 * NS_PER_MS)
#define DRAIN_MAX_PERIOD_NS (2 * NS_PER_SECOND)
#define DRAIN_MIN_SAMPLES_PER_CPU 32
#define DRAIN_MAX_SAMPLES_PER_CPU 512

/* Each outdated layout costs a stack copy. At a low rate, many would be a short process's all. */
#define OUTDATED_NS (100 * NS_PER_MS)

static uint32_t power_of_two_within(uint64_t wanted, uint64_t min, uint64_t max)
{
    uint64_t size = min;

    while (size < wanted && size < max)
        size *= 2;
    return (uint32_t)size;
}

/* A drain interrupts every CPU, and at a low rate costs more than the few samples in it. */
static uint64_t drain_period_ns(struct sizes_wanted wanted)
{
    uint64_t worthwhile_ns = MIN(DRAIN_MAX_PERIOD_NS, DRAIN_MIN_SAMPLES_PER_CPU * wanted.period_ns);

    if (!wanted.expects_bursts && worthwhile_ns > DRAIN_USUAL_PERIOD_NS)
        return worthwhile_ns;
    return MIN(DRAIN_USUAL_PERIOD_NS, DRAIN_MAX_SAMPLES_PER_CPU * wanted.period_ns);
}

struct sizes sizes_for(struct sizes_wanted wanted)
{
    uint64_t cpus = wanted.possible_cpus;
    uint64_t drain_ns = drain_period_ns(wanted);
    struct sizes sizes = {
        .drain_period_ns = drain_ns,
        .slots_per_cpu = power_of_two_within(2 * (drain_ns / wanted.period_ns), 64, UINT16_MAX),
        .seen_slots = power_of_two_within(cpus * 4096, 4096, 256 * 1024),
        .ring_bytes = power_of_two_within(cpus * 128 * KIB, 1 * MIB, 16 * MIB),
        .table_bytes = power_of_two_within(cpus * 256 * KIB, 2 * MIB, 8 * MIB),
        .layouts = power_of_two_within(cpus * 32, 256, 4096),
        .outdated_layouts = MIN(MAX(OUTDATED_NS / wanted.period_ns, 1), SIZES_MAX_OUTDATED_LAYOUTS),
        .walker_processes = (uint32_t)MIN(MAX(cpus * 128, 1024), 8192),
    };

    if (wanted.samples_waits)
        sizes.slots_per_cpu =
            MAX(sizes.slots_per_cpu, power_of_two_within(16 * 1024 / cpus, 256, 1024));
    if (wanted.expects_bursts) {
        uint32_t slots = power_of_two_within(64 * 1024 / cpus, 1024, 8192);

        sizes.slots_per_cpu = MAX(sizes.slots_per_cpu, slots);
        sizes.seen_slots = MAX(sizes.seen_slots, 64 * 1024);
        sizes.ring_bytes = 32 * MIB;
        sizes.outdated_layouts = SIZES_MAX_OUTDATED_LAYOUTS;
    }
    return sizes;
}

/* A process's start and end take about 1 KiB. Large hosts spread them over more rings. */
uint32_t sizes_sideband_bytes(uint32_t online_cpus)
{
    return online_cpus < 16 ? 256 * KIB : 64 * KIB;
}

/* A sampled block stands for at least `rate` bytes, so this holds 64 GiB unless the rate is low. */
uint32_t sizes_heap_blocks(uint64_t rate, bool grows)
{
    return power_of_two_within((UINT64_C(64) << 30) / rate, 1 << 17, grows ? 1 << 22 : 1 << 20);
}

uint32_t sizes_kernel_frames(void)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *unreadable = file_read(MAX_STACK_PATH, KIB, &text);
    unsigned long limit =
        unreadable ? KERNEL_MAX_FRAMES : strtoul((const char *)text.items, NULL, 10);

    return (uint32_t)MIN(limit, KERNEL_MAX_FRAMES);
}
