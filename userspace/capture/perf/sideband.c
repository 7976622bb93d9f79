#include "capture/perf/sideband.h"

#include <limits.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <time.h>

#include "capture/perf/ring.h"
#include "process/proc.h"

#define RECORD_MAX_BYTES (PATH_MAX + 256)

void sideband_set_format(struct perf_event_attr *attr)
{
    attr->sample_type = PERF_SAMPLE_TIME;
    attr->sample_id_all = 1;
    attr->use_clockid = 1;
    attr->clockid = CLOCK_MONOTONIC;
}

void sideband_request_records(struct perf_event_attr *attr)
{
    attr->mmap = 1;
    attr->mmap2 = 1;
    attr->comm = 1;
    attr->comm_exec = 1;
    attr->task = 1;
    attr->ksymbol = 1;
}

static void enqueue(struct sideband *sideband, struct side_record record)
{
    char *name = xstrdup(record.region.name ?: "");

    proc_trim_deleted(name);
    record.region.name = name;
    record.build_id = (struct span){0};
    VEC_PUSH(&sideband->queue, {record, sideband->arrivals++});
    sideband->is_sorted = false;
}

void sideband_note_loss(struct sideband *sideband, uint64_t since_ns)
{
    enqueue(sideband, (struct side_record){.type = SIDE_LOST, .origin.time_ns = since_ns});
}

static void read_record(struct sideband *sideband, struct sideband_ring *ring, struct span bytes)
{
    struct perf_event_attr attr = {0};
    struct side_record record;
    struct process_event event;

    sideband_set_format(&attr);
    if (!side_record_parse(&attr, bytes, &record))
        return;
    if (record.type == SIDE_LOST) {
        sideband->lost_count += record.lost_count;
        sideband_note_loss(sideband, ring->last_time_ns);
    } else if (record.type == SIDE_THROTTLE) {
        sideband->throttle_count++;
    } else if (side_record_to_event(&record, &event) || (sideband->tasks && record.pid)) {
        enqueue(sideband, record);
    }
    ring->last_time_ns = record.origin.time_ns;
}

void sideband_collect(struct sideband *sideband, struct sideband_ring *ring)
{
    struct ring_reader reader = ring_reader_begin(ring->header);

    /* The kernel reports a loss only along with the next record, which may be long in coming. */
    bool may_have_lost = reader.head - reader.tail > ring->header->data_size - RECORD_MAX_BYTES;

    for (struct perf_event_header header; ring_reader_peek(&reader, &header);) {
        uint8_t room[RECORD_MAX_BYTES];

        if (header.size <= sizeof(room))
            read_record(sideband, ring, ring_reader_bytes(&reader, header.size, room));
        ring_reader_skip(&reader, &header);
    }
    if (may_have_lost)
        sideband_note_loss(sideband, ring->last_time_ns);
}

static int compare_latest_first(const void *left, const void *right)
{
    const struct queued_record *a = left;
    const struct queued_record *b = right;

    if (a->record.origin.time_ns != b->record.origin.time_ns)
        return COMPARE(b->record.origin.time_ns, a->record.origin.time_ns);
    return COMPARE(b->arrival, a->arrival);
}

void sideband_deliver(struct sideband *sideband, uint64_t until_ns,
                      void (*receive)(void *context, const struct process_event *event),
                      void *context)
{
    if (!sideband->is_sorted)
        VEC_SORT(&sideband->queue, compare_latest_first);
    sideband->is_sorted = true;
    while (sideband->queue.len) {
        struct side_record record = sideband->queue.items[sideband->queue.len - 1].record;
        struct process_event event = {.type = PROCESS_EVENTS_LOST,
                                      .time_ns = record.origin.time_ns};

        if (event.time_ns > until_ns)
            break;
        sideband->queue.len--;
        if (sideband->tasks)
            task_table_apply(sideband->tasks, &record);
        if (record.type == SIDE_LOST || side_record_to_event(&record, &event))
            receive(context, &event);
        free((char *)record.region.name);
    }
}

void sideband_free(struct sideband *sideband)
{
    VEC_FOR_EACH(queued, &sideband->queue)
        free((char *)queued->record.region.name);
    VEC_FREE(&sideband->queue);
}
