#include "session/frames/second_looks.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

#define MAX_WAITING 32
#define MAX_LOOKS 12
#define INTERVAL_NS (23 * NS_PER_MS)

struct waiting_frame {
    struct runtime_frame frame;
    uint64_t image;
    uint32_t pid;
    uint32_t look_count;
};

struct second_looks {
    second_look *look;
    void *context;
    struct event *timer;
    size_t count;
    struct waiting_frame waiting[MAX_WAITING];
};

static void schedule(struct second_looks *looks)
{
    struct timeval delay = timeval_from_ns(INTERVAL_NS);

    evtimer_add(looks->timer, &delay);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct second_looks *looks = context;
    size_t kept = 0;

    (void)fd, (void)what;
    for (size_t i = 0; i < looks->count; i++) {
        struct waiting_frame *entry = &looks->waiting[i];

        if (!looks->look(looks->context, entry->pid, entry->image, &entry->frame) &&
            ++entry->look_count < MAX_LOOKS)
            looks->waiting[kept++] = *entry;
    }
    looks->count = kept;
    if (kept)
        schedule(looks);
}

struct second_looks *second_looks_new(struct event_base *loop, second_look *look, void *context)
{
    struct second_looks *looks = xcalloc(1, sizeof(*looks));

    looks->look = look;
    looks->context = context;
    looks->timer = evtimer_new(loop, on_timer, looks);
    return looks;
}

void second_looks_free(struct second_looks *looks)
{
    if (looks)
        event_free(looks->timer);
    free(looks);
}

void second_looks_add(struct second_looks *looks, uint32_t pid, uint64_t image,
                      const struct runtime_frame *frame)
{
    if (looks->count == MAX_WAITING)
        return;
    if (!looks->count)
        schedule(looks);
    looks->waiting[looks->count++] = (struct waiting_frame){*frame, image, pid, 0};
}
