#include "recording/perf_clock.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/perf/ring.h"
#include "capture/perf/side_record.h"
#include "event/open.h"

/* Gives this thread the name that it has, which makes the kernel write a record with the time. */
static uint64_t time_a_record(const struct perf_event_attr *attr, struct perf_event_mmap_page *ring)
{
    char name[COMM_BYTES];
    uint8_t room[256];
    struct perf_event_header header;
    struct side_record record;

    if (prctl(PR_GET_NAME, name) || prctl(PR_SET_NAME, name))
        return 0;

    struct ring_reader reader = ring_reader_begin(ring);

    if (!ring_reader_peek(&reader, &header) || header.size > sizeof(room) ||
        !side_record_parse(attr, ring_reader_bytes(&reader, header.size, room), &record))
        return 0;
    return record.origin.time_ns;
}

uint64_t perf_clock_now_ns(void)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TIME,
        .exclude_kernel = 1,
        .comm = 1,
        .sample_id_all = 1,
    };
    size_t ring_bytes = 2 * (size_t)getpagesize();
    AUTO_FD int fd = event_open(&attr, 0, -1, -1);
    void *ring =
        fd < 0 ? MAP_FAILED : mmap(NULL, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    uint64_t now_ns = 0;

    if (ring != MAP_FAILED) {
        now_ns = time_a_record(&attr, ring);
        munmap(ring, ring_bytes);
    }
    return now_ns ? now_ns : MAX(clock_ns(CLOCK_MONOTONIC), clock_ns(CLOCK_MONOTONIC_RAW));
}
