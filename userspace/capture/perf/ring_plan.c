#include "capture/perf/ring_plan.h"

#include <sys/param.h>

#include "base/memory.h"
#include "capture/sizes.h"

#define RING_MIN_BYTES (64 * KIB)
#define RING_USUAL_MIN_BYTES (1 * MIB)
#define RING_MAX_BYTES (16 * MIB)
#define ALL_RINGS_MAX_BYTES (256 * MIB)

#define COPY_MAX_BYTES (64 * KIB - 8) /* the most that the kernel takes */
#define COPY_MIN_BYTES (8 * KIB)
#define UNCOPIED_SAMPLE_BYTES 512

/* A ring should hold the samples of the first time. Copies shrink until it holds the second. */
#define WANTED_MS 125
#define LEAST_MS 30
#define LEAST_SAMPLES 8

/* A short-lived process's files, and a runtime's objects, have to be read while they last. */
#define WAKE_MS 10

static uint64_t samples_in(uint64_t ms, uint32_t frequency_hz, uint64_t at_least)
{
    return MAX(ms * frequency_hz / 1000, at_least);
}

bool ring_plan_make(uint32_t frequency_hz, uint32_t cpus, bool copies_stacks, uint32_t halvings,
                    struct ring_plan *out)
{
    uint64_t sample_bytes = copies_stacks ? 64 * KIB : UNCOPIED_SAMPLE_BYTES;
    uint64_t ring_bytes = RING_USUAL_MIN_BYTES;

    while (ring_bytes < samples_in(WANTED_MS, frequency_hz, 1) * sample_bytes &&
           ring_bytes < RING_MAX_BYTES && 2 * ring_bytes * cpus <= ALL_RINGS_MAX_BYTES)
        ring_bytes *= 2;
    ring_bytes >>= MIN(halvings, 32);
    while (sample_bytes > COPY_MIN_BYTES &&
           samples_in(LEAST_MS, frequency_hz, LEAST_SAMPLES) * sample_bytes > ring_bytes)
        sample_bytes /= 2;

    /* The kernel wakes us once more than this has been written, and a record may be a little
     * shorter than its copy was asked to be. */
    uint64_t wake_bytes = samples_in(WAKE_MS, frequency_hz, 1) * (sample_bytes - sample_bytes / 8);

    *out = (struct ring_plan){
        .sample_ring_bytes = (uint32_t)ring_bytes,
        .sideband_bytes =
            (uint32_t)MIN(sizes_sideband_bytes(cpus), MAX(ring_bytes / 4, RING_MIN_BYTES)),
        .copy_bytes = copies_stacks ? (uint32_t)MIN(sample_bytes, COPY_MAX_BYTES) : 0,
        .wake_bytes = (uint32_t)MIN(wake_bytes, ring_bytes / 4),
    };
    return ring_bytes >= RING_MIN_BYTES;
}
