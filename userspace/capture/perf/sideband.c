#include "capture/perf/sideband.h"

#include <limits.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "base/cursor.h"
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

static void enqueue(struct sideband *sideband, struct process_event event)
{
    VEC_PUSH(&sideband->queue, {event, sideband->arrivals++});
}

void sideband_note_loss(struct sideband *sideband, uint64_t since_ns)
{
    enqueue(sideband, (struct process_event){.type = PROCESS_EVENTS_LOST, .time_ns = since_ns});
}

/* Each parser returns whether the record is one to pass on. The kernel gives PID 0 to tasks
 * outside our PID namespace. */

static bool parse_mmap(struct cursor *body, struct process_event *event)
{
    struct code_region *region = &event->region;

    event->type = PROCESS_MAP;
    event->pid = cursor_u32(body);
    cursor_u32(body); /* tid */
    region->start = cursor_u64(body);
    region->end = region->start + cursor_u64(body);
    region->file_offset = cursor_u64(body);

    uint32_t major = cursor_u32(body);
    uint32_t minor = cursor_u32(body);

    region->inode.device = makedev(major, minor);
    region->inode.number = cursor_u64(body);
    region->inode.generation = (uint32_t)cursor_u64(body);
    region->inode.has_generation = true;
    cursor_u32(body); /* protection */
    region->is_shared = cursor_u32(body) & MAP_SHARED;
    region->name = cursor_string(body);
    if (!region->inode.number)
        region->file_offset = 0;
    return event->pid != 0;
}

static bool parse_task(struct cursor *body, struct process_event *event)
{
    event->pid = cursor_u32(body);
    event->parent_pid = cursor_u32(body);

    uint32_t tid = cursor_u32(body);

    event->parent_tid = cursor_u32(body);
    return event->pid && event->pid == tid; /* a process, not a thread */
}

static bool parse_ksymbol(struct cursor *body, struct process_event *event)
{
    event->region.start = cursor_u64(body);
    event->region.end = event->region.start + cursor_u32(body);
    cursor_u16(body); /* the kind of symbol */

    bool is_unload = cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;

    event->type = is_unload ? KERNEL_CODE_UNLOAD : KERNEL_CODE_LOAD;
    event->region.name = cursor_string(body);
    return true;
}

static bool parse_event(const struct perf_event_header *header, struct cursor *body,
                        struct process_event *event)
{
    switch (header->type) {
    case PERF_RECORD_MMAP2:
        return parse_mmap(body, event);
    case PERF_RECORD_COMM:
        event->type = PROCESS_EXEC;
        event->pid = cursor_u32(body);
        return event->pid && header->misc & PERF_RECORD_MISC_COMM_EXEC;
    case PERF_RECORD_FORK:
        event->type = PROCESS_FORK;
        return parse_task(body, event);
    case PERF_RECORD_EXIT:
        event->type = PROCESS_LEADER_EXIT;
        return parse_task(body, event);
    case PERF_RECORD_KSYMBOL:
        return parse_ksymbol(body, event);
    default:
        return false;
    }
}

static void read_record(struct sideband *sideband, struct sideband_ring *ring, struct span record)
{
    struct cursor cursor = cursor_over(record);
    struct perf_event_header header;
    struct process_event event = {.region.name = ""};

    cursor_read(&cursor, &header, sizeof(header));

    struct cursor body = cursor_over(cursor_span(&cursor, cursor_left(&cursor) - sizeof(uint64_t)));

    event.time_ns = cursor_u64(&cursor);
    if (cursor.failed)
        return;
    if (header.type == PERF_RECORD_LOST) {
        cursor_u64(&body); /* the event's id */
        sideband->lost_count += cursor_u64(&body);
        sideband_note_loss(sideband, ring->last_time_ns);
    } else if (header.type == PERF_RECORD_THROTTLE) {
        sideband->throttle_count++;
    } else if (parse_event(&header, &body, &event) && !body.failed) {
        char *name = xstrdup(event.region.name);

        proc_trim_deleted(name);
        event.region.name = name;
        enqueue(sideband, event);
    }
    ring->last_time_ns = event.time_ns;
}

static void copy_out(const struct perf_event_mmap_page *header, uint64_t position, void *out,
                     size_t len)
{
    const uint8_t *data = (const uint8_t *)header + header->data_offset;
    size_t offset = position % header->data_size;
    size_t before_wrap = MIN(len, header->data_size - offset);

    memcpy(mempcpy(out, data + offset, before_wrap), data, len - before_wrap);
}

void sideband_collect(struct sideband *sideband, struct sideband_ring *ring)
{
    struct perf_event_mmap_page *page = ring->header;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = page->data_tail;

    /* The kernel reports a loss only along with the next record, which may be long in coming. */
    bool may_have_lost = head - tail > page->data_size - RECORD_MAX_BYTES;

    while (tail < head) {
        uint8_t record[RECORD_MAX_BYTES];
        struct perf_event_header header;

        copy_out(page, tail, &header, sizeof(header));
        if (header.size < sizeof(header))
            break;
        if (header.size <= sizeof(record)) {
            copy_out(page, tail, record, header.size);
            read_record(sideband, ring, (struct span){record, header.size});
        }
        tail += header.size;
    }
    __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
    if (may_have_lost)
        sideband_note_loss(sideband, ring->last_time_ns);
}

static int compare_events(const void *left, const void *right)
{
    const struct queued_event *a = left;
    const struct queued_event *b = right;

    if (a->event.time_ns != b->event.time_ns)
        return COMPARE(a->event.time_ns, b->event.time_ns);
    return COMPARE(a->arrival, b->arrival);
}

void sideband_deliver(struct sideband *sideband, uint64_t until_ns,
                      void (*receive)(void *context, const struct process_event *event),
                      void *context)
{
    size_t kept = 0;

    VEC_SORT(&sideband->queue, compare_events);
    VEC_FOR_EACH(queued, &sideband->queue) {
        if (queued->event.time_ns > until_ns) {
            sideband->queue.items[kept++] = *queued;
            continue;
        }
        receive(context, &queued->event);
        free((char *)queued->event.region.name);
    }
    sideband->queue.len = kept;
}

void sideband_free(struct sideband *sideband)
{
    VEC_FOR_EACH(queued, &sideband->queue)
        free((char *)queued->event.region.name);
    VEC_FREE(&sideband->queue);
}
