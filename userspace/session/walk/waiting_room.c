#include "session/walk/waiting_room.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/loop.h"
#include "base/u64_map.h"

#define WAITING_MAX_BYTES (8 * MIB)
#define LOOK_PERIOD_NS (10 * NS_PER_MS)

struct waiting_sample {
    struct builder *builder;
    struct captured_sample sample; /* kept */
};

/* The samples of one PID. */
struct queue {
    VEC(struct waiting_sample) samples;
};

struct waiting_room {
    struct process_table *processes;
    struct finisher *finisher;
    struct event *look;
    struct u64_map queues;
    size_t bytes;
};

static bool must_wait(struct waiting_room *room, const struct captured_sample *sample)
{
    const struct sample *head = sample->head;

    return head->user_leaf && !sample->is_lost &&
           process_table_is_awaited(
               room->processes,
               process_table_resolve(room->processes, head->pid, head->image, head->time_ns));
}

static void free_queue(struct queue *queue)
{
    VEC_FOR_EACH(waiting, &queue->samples)
        captured_sample_release(&waiting->sample);
    VEC_FREE(&queue->samples);
    free(queue);
}

static void let_through(struct waiting_room *room, struct queue *queue)
{
    VEC_FOR_EACH(waiting, &queue->samples) {
        room->bytes -= captured_sample_bytes(&waiting->sample);
        finisher_add(room->finisher, waiting->builder, &waiting->sample);
        builder_got_sample(waiting->builder);
    }
    free_queue(queue);
}

static bool keep_waiting(void *value, void *context)
{
    struct queue *queue = value;

    if (must_wait(context, &queue->samples.items[0].sample))
        return true;
    let_through(context, queue);
    return false;
}

static void on_look(evutil_socket_t fd, short what, void *context)
{
    struct waiting_room *room = context;

    (void)fd, (void)what;
    u64_map_retain(&room->queues, keep_waiting, room);
    if (room->queues.len)
        loop_arm(room->look, LOOK_PERIOD_NS);
}

struct waiting_room *waiting_room_new(struct event_base *loop, struct process_table *processes,
                                      struct finisher *finisher)
{
    struct waiting_room *room = xcalloc(1, sizeof(*room));

    *room = (struct waiting_room){processes, finisher, .look = evtimer_new(loop, on_look, room)};
    return room;
}

void waiting_room_free(struct waiting_room *room)
{
    if (!room)
        return;
    U64_MAP_FOR_EACH(slot, &room->queues)
        free_queue(slot->value);
    u64_map_free(&room->queues);
    event_free(room->look);
    free(room);
}

void waiting_room_add(struct waiting_room *room, struct builder *builder,
                      const struct captured_sample *sample)
{
    uint32_t pid = sample->head->pid;
    struct queue *queue = u64_map_get(&room->queues, pid);
    bool is_full = room->bytes > WAITING_MAX_BYTES;

    if (queue && (is_full || !must_wait(room, &queue->samples.items[0].sample))) {
        let_through(room, u64_map_remove(&room->queues, pid));
        queue = NULL;
    }
    if (!queue && (is_full || !must_wait(room, sample))) {
        finisher_add(room->finisher, builder, sample);
        return;
    }
    if (!queue)
        u64_map_put(&room->queues, pid, queue = xcalloc(1, sizeof(*queue)));
    VEC_PUSH(&queue->samples, {builder, captured_sample_keep(sample)});
    room->bytes += captured_sample_bytes(sample);
    builder_expect_sample(builder);
    if (!evtimer_pending(room->look, NULL))
        loop_arm(room->look, LOOK_PERIOD_NS);
}

uint64_t waiting_room_oldest_ns(const struct waiting_room *room)
{
    uint64_t oldest_ns = UINT64_MAX;

    U64_MAP_FOR_EACH(slot, &room->queues) {
        VEC_FOR_EACH(waiting, &((const struct queue *)slot->value)->samples)
            oldest_ns = MIN(oldest_ns, waiting->sample.head->time_ns);
    }
    return oldest_ns;
}
