/* perf's side-band records in their ring: mappings, execs, forks, exits, kernel code and losses. */

#include <linux/perf_event.h>
#include <sys/param.h>

#include "capture/perf/sideband.h"
#include "harness.h"
#include "worker/wire.h"

#define RING_BYTES (8 * KIB)

struct ring {
    struct perf_event_mmap_page header;
    uint8_t data[RING_BYTES];
};

static void receive(void *context, const struct process_event *event)
{
    uint64_t *last_time_ns = context;

    REQUIRE(event->time_ns >= *last_time_ns);
    REQUIRE(!event->region.name || strlen(event->region.name) < RING_BYTES);
    *last_time_ns = event->time_ns;
}

/* The first byte says how far before the ring's end the records begin. */
void fuzz_one(struct span input)
{
    AUTO(sideband_free) struct sideband sideband = {0};
    AUTO_FREE struct ring *ring = xcalloc(1, sizeof(*ring));
    uint64_t tail = RING_BYTES - fuzz_choose(&input, 256);
    size_t len = MIN(input.len, RING_BYTES);
    uint64_t last_time_ns = 0;

    ring->header = (struct perf_event_mmap_page){.data_offset = offsetof(struct ring, data),
                                                 .data_size = RING_BYTES,
                                                 .data_tail = tail,
                                                 .data_head = tail + len};
    for (size_t i = 0; i < len; i++)
        ring->data[(tail + i) % RING_BYTES] = input.data[i];
    sideband_collect(&sideband, &(struct sideband_ring){.header = &ring->header});
    REQUIRE(ring->header.data_tail == tail + len);
    sideband_deliver(&sideband, 3, receive, &last_time_ns);
    REQUIRE(last_time_ns <= 3);
    sideband_deliver(&sideband, UINT64_MAX, receive, &last_time_ns);
    REQUIRE(!sideband.queue.len);
}

void fuzz_make_seeds(void)
{
    static const struct {
        uint32_t type;
        size_t word_count;
    } kinds[] = {{PERF_RECORD_MMAP2, 16},  {PERF_RECORD_COMM, 2},    {PERF_RECORD_FORK, 6},
                 {PERF_RECORD_EXIT, 6},    {PERF_RECORD_KSYMBOL, 4}, {PERF_RECORD_LOST, 4},
                 {PERF_RECORD_THROTTLE, 6}};
    static const char name[16] = "/a (deleted)";
    AUTO_BYTES struct bytes records = {0};

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        struct perf_event_header header = {
            kinds[i].type, PERF_RECORD_MISC_COMM_EXEC,
            (uint16_t)(sizeof(header) + 4 * kinds[i].word_count + sizeof(name) + sizeof(uint64_t))};

        VEC_APPEND(&records, &header, sizeof(header));
        for (size_t word = 0; word < kinds[i].word_count; word++)
            wire_put_u32(&records, 7);
        VEC_APPEND(&records, name, sizeof(name));
        wire_put_u64(&records, ARRAY_LEN(kinds) - i);
    }
    seed_write_choice(20, bytes_span(&records));
}
