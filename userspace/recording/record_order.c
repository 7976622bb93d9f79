#include "recording/record_order.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Two rounds of 128 CPUs, with perf's default rings. */
#define HELD_MAX_BYTES (128 * MIB)

/* Past this, a long record is not copied where it can be read again. */
#define AMPLE_BYTES (4 * MIB)
#define LONG_RECORD_BYTES KIB

static bool is_before(const struct held_record *a, const struct held_record *b)
{
    return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->arrival < b->arrival;
}

static size_t cost_bytes(const struct held_record *held)
{
    return sizeof(*held) + (held->copy ? held->size : 0);
}

void record_order_add(struct record_order *order, const struct file_record *record,
                      uint64_t time_ns)
{
    struct held_record held = {time_ns, order->arrivals++, record->offset, NULL,
                               record->header.size};
    size_t at = order->heap.len;

    if (!record->offset || held.size < LONG_RECORD_BYTES || order->held_bytes < AMPLE_BYTES)
        held.copy = xmemdup(record->bytes.data, held.size);
    order->held_bytes += cost_bytes(&held);
    order->newest_ns = MAX(order->newest_ns, time_ns);
    VEC_PUSH(&order->heap, held);
    for (; at && is_before(&held, &order->heap.items[(at - 1) / 2]); at = (at - 1) / 2)
        order->heap.items[at] = order->heap.items[(at - 1) / 2];
    order->heap.items[at] = held;
}

void record_order_end_round(struct record_order *order)
{
    order->ready_ns = order->round_end_ns;
    order->round_end_ns = order->newest_ns;
}

void record_order_end_file(struct record_order *order)
{
    order->ready_ns = UINT64_MAX;
}

static struct held_record pop_oldest(struct record_order *order)
{
    struct held_record *heap = order->heap.items;
    struct held_record oldest = heap[0];
    size_t len = --order->heap.len;
    size_t at = 0;

    for (size_t child = 1; child < len; at = child, child = 2 * at + 1) {
        child += child + 1 < len && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &heap[len]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[len];
    order->held_bytes -= cost_bytes(&oldest);
    return oldest;
}

bool record_order_take(struct record_order *order, struct file_record *out)
{
    if (!order->heap.len ||
        (order->heap.items[0].time_ns > order->ready_ns && order->held_bytes <= HELD_MAX_BYTES))
        return false;

    struct held_record held = pop_oldest(order);

    free(order->taken);
    order->taken = held.copy ? held.copy : xreallocarray(NULL, held.size, 1);
    if (!held.copy && pread(order->fd, order->taken, held.size, (off_t)held.offset) != held.size)
        memset(order->taken, 0, held.size); /* the file has shrunk; no record has type 0 */
    *out = (struct file_record){.bytes = {order->taken, held.size}, .offset = held.offset};
    memcpy(&out->header, order->taken, sizeof(out->header));
    return true;
}

void record_order_free(struct record_order *order)
{
    VEC_FOR_EACH(held, &order->heap)
        free(held->copy);
    VEC_FREE(&order->heap);
    free(order->taken);
}
