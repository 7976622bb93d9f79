#include "capture/bpf/ring.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "base/memory.h"

/* A sampler that writes as fast as we read would keep us from loading the tables that end its
 * copies. */
#define BYTES_PER_TURN (1 * MIB)

struct ring {
    struct ring_buffer *buffer;
    struct event *readable;
    struct event *unfinished;
    int64_t allowance_bytes;
    ring_record_fn *on_record;
    void *context;
};

static int pass_record(void *context, void *data, size_t size)
{
    struct ring *ring = context;

    ring->on_record(ring->context, data, size);
    ring->allowance_bytes -= (int64_t)size;
    return ring->allowance_bytes > 0 ? 0 : -EAGAIN;
}

bool ring_consume(struct ring *ring, int64_t max_bytes)
{
    ring->allowance_bytes = max_bytes;
    return ring_buffer__consume(ring->buffer) >= 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct ring *ring = context;

    (void)fd, (void)what;
    if (!ring_consume(ring, BYTES_PER_TURN))
        event_add(ring->unfinished, &(struct timeval){0});
}

struct error *ring_open(struct event_base *loop, const struct bpf_map *map,
                        ring_record_fn *on_record, void *context, struct ring **out)
{
    struct ring *ring = xcalloc(1, sizeof(*ring));
    int fd = bpf_map__fd(map);

    *out = ring;
    *ring = (struct ring){.on_record = on_record, .context = context};
    ring->buffer = ring_buffer__new(fd, pass_record, ring, NULL);
    if (!ring->buffer)
        return error_errno(errno, "cannot map the BPF ring buffer");
    /* Edge-triggered, so that only the sampler decides when records are worth a wake-up. */
    ring->readable = event_new(loop, fd, EV_READ | EV_PERSIST | EV_ET, on_readable, ring);
    ring->unfinished = evtimer_new(loop, on_readable, ring);
    if (!ring->readable || !ring->unfinished || event_add(ring->readable, NULL))
        return error_new("cannot watch the BPF ring buffer");
    return NULL;
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    if (ring->readable)
        event_free(ring->readable);
    if (ring->unfinished)
        event_free(ring->unfinished);
    ring_buffer__free(ring->buffer);
    free(ring);
}
