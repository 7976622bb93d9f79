#include "capture/bpf/count_map.h"

void count_map_init(struct count_map *map, const struct sampler *sampler, bool has_timeline)
{
    *map = (struct count_map){.sampler = sampler};
    if (has_timeline)
        slot_times_init(&map->times, sampler->counts.bytes / sizeof(struct sample));
}

void count_map_free(struct count_map *map)
{
    slot_times_free(&map->times);
}

void count_map_note_moment(struct count_map *map, const struct moment_record *moment)
{
    slot_times_add(&map->times, moment->slot, moment->time_ns);
}

void count_map_drain(struct count_map *map, uint32_t generation, count_map_take_fn *take,
                     void *context)
{
    const struct sampler *sampler = map->sampler;

    for (size_t cpu = 0; cpu < sampler->possible_cpus; cpu++) {
        struct sample *table = (struct sample *)sampler->counts.items +
                               (cpu * 2 + generation) * sampler->sizes.slots_per_cpu;

        for (struct sample *slot = table; slot < table + sampler->sizes.slots_per_cpu; slot++) {
            if (!slot->key)
                continue;
            take(context, slot);
            slot->key = 0;
        }
    }
}

struct time_list count_map_take_times(struct count_map *map, const struct sample *slot)
{
    const struct sample *slots = map->sampler->counts.items;

    return slot_times_take(&map->times, (size_t)(slot - slots));
}

static struct sampler_counters sum_counters(const struct sampler *sampler)
{
    const volatile struct sampler_counters *per_cpu = sampler->counters.items;
    struct sampler_counters sum = {0};

    for (size_t cpu = 0; cpu < sampler->possible_cpus; cpu++) {
        sum.taken += per_cpu[cpu].taken;
        for (size_t source = 0; source < SOURCE_COUNT; source++) {
            sum.dropped[source].count += per_cpu[cpu].dropped[source].count;
            sum.dropped[source].weight += per_cpu[cpu].dropped[source].weight;
            sum.dropped[source].objects += per_cpu[cpu].dropped[source].objects;
        }
    }
    return sum;
}

void count_map_drain_dropped(struct count_map *map, count_map_take_fn *take, void *context)
{
    struct sampler_counters sum = sum_counters(map->sampler);

    for (size_t source = 0; source < SOURCE_COUNT; source++) {
        struct sample head = {
            .source = (uint16_t)source,
            .count = sum.dropped[source].count - map->reported[source].count,
            .weight = sum.dropped[source].weight - map->reported[source].weight,
            .objects = sum.dropped[source].objects - map->reported[source].objects,
        };

        if (!head.count)
            continue;
        map->reported[source] = sum.dropped[source];
        take(context, &head);
    }
}

uint64_t count_map_samples_taken(const struct count_map *map)
{
    return sum_counters(map->sampler).taken;
}
