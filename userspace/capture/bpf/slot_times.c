#include "capture/bpf/slot_times.h"

#include <stdlib.h>

#define MAX_TIMES (1 << 20)

void slot_times_init(struct slot_times *times, size_t slot_count)
{
    *times = (struct slot_times){.slots = xcalloc(slot_count, sizeof(*times->slots)),
                                 .slot_count = slot_count};
}

void slot_times_free(struct slot_times *times)
{
    for (size_t slot = 0; slot < times->slot_count; slot++)
        VEC_FREE(&times->slots[slot]);
    free(times->slots);
    *times = (struct slot_times){0};
}

void slot_times_add(struct slot_times *times, size_t slot, uint64_t time_ns)
{
    if (slot >= times->slot_count || times->time_count >= MAX_TIMES)
        return;
    VEC_PUSH(&times->slots[slot], time_ns);
    times->time_count++;
}

struct time_list slot_times_take(struct slot_times *times, size_t slot)
{
    if (slot >= times->slot_count)
        return (struct time_list){0};

    struct time_list list = times->slots[slot];

    times->slots[slot] = (struct time_list){0};
    times->time_count -= list.len;
    return list;
}
