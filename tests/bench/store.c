/* `store write RECORDING FOLDER` fills a store with a day that is drawn from a recording.
 * `store merge FOLDER FROM_S TO_S` merges a range. Each prints its figures as JSON. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "cli/inputs.h"
#include "profile/merge.h"
#include "store/store.h"

#define INTERVALS 8640
#define INTERVAL_NS (10 * NS_PER_SECOND)
#define START_NS (1700000000 * NS_PER_SECOND)
#define SAMPLES 380
#define NEW_LEAF_PERCENT 10
#define NEW_CALLER_PERCENT 2

struct pool {
    struct profile *profile; /* the recording's tables, with one interval's samples */
    struct profile *recording;
    VEC(uint32_t) draws; /* each sample, as often as it was seen */
};

static void check(struct error *error)
{
    if (error) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
}

static size_t random_below(size_t limit)
{
    return limit ? (size_t)random() % limit : 0;
}

/* The same names at a random address nearby. */
static uint32_t move_location(struct profile *profile, uint32_t index)
{
    struct profile_location moved = profile->locations.items[index];
    const struct profile_mapping *mapping = &profile->mappings.items[moved.mapping];

    if (mapping->limit && moved.address)
        moved.address += random_below(MIN(mapping->limit - moved.address, 4096));
    VEC_PUSH(&profile->locations, moved);
    return (uint32_t)profile->locations.len - 1;
}

static void draw_sample(struct pool *pool, unsigned interval)
{
    struct profile *profile = pool->profile;
    struct profile_sample sample =
        profile_sample(pool->recording, pool->draws.items[random_below(pool->draws.len)]);
    struct profile_stack stack = profile_stack(pool->recording, sample.stack);
    struct profile_labels set = profile_labels(pool->recording, sample.labels);
    AUTO_FREE uint32_t *frames = xmemdup(stack.locations, stack.len * sizeof(*frames));
    AUTO_FREE struct profile_label *labels = xmemdup(set.items, set.len * sizeof(*labels));
    size_t caller = random_below(stack.len);

    if (stack.len && random_below(100) < NEW_LEAF_PERCENT)
        frames[0] = move_location(profile, frames[0]);
    if (stack.len && random_below(100) < NEW_CALLER_PERCENT)
        frames[caller] = move_location(profile, frames[caller]);
    for (size_t i = 0; i < set.len; i++) {
        if (!labels[i].text)
            labels[i].number += 100 * (int64_t)interval;
    }
    sample.stack = profile_add_stack(profile, frames, stack.len);
    sample.labels = profile_add_labels(profile, labels, set.len);
    profile_add_sample(profile, sample, (int64_t[]){1, profile->period});
}

static void randomize_load_addresses(struct profile *profile)
{
    for (uint32_t i = 1; i < profile->mappings.len; i++) {
        struct profile_mapping *mapping = &profile->mappings.items[i];
        uint64_t shift = 4096 * random_below(1 << 20);

        if (profile_mapping_fixed_start(profile, i) || !mapping->limit || mapping->start >> 63)
            continue;
        mapping->start += shift;
        mapping->limit += shift;
        VEC_FOR_EACH(location, &profile->locations)
            location->address += location->mapping == i && location->address ? shift : 0;
    }
}

static struct profile *draw_interval(struct pool *pool, unsigned interval)
{
    struct profile *profile = pool->profile;
    struct profile_merger *merger = profile_merger_new(NULL);

    intern_free(&profile->samples);
    intern_free(&profile->stacks);
    intern_free(&profile->label_sets);
    profile_add_labels(profile, NULL, 0);
    profile->values.len = 0;
    profile->locations.len = pool->recording->locations.len;
    profile->period = NS_PER_SECOND / 19;
    profile->time_ns = (int64_t)(START_NS + interval * INTERVAL_NS);
    profile->duration_ns = INTERVAL_NS;
    for (unsigned i = 0; i < SAMPLES; i++)
        draw_sample(pool, interval);
    check(profile_merger_add(merger, profile)); /* leaves out what no sample uses */
    profile = profile_merger_take(merger);
    profile_merger_free(merger);
    randomize_load_addresses(profile);
    return profile;
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void write_day(const char *recording, const char *folder)
{
    struct pool pool = {0};
    struct store *store = NULL;
    uint64_t append_ns = 0;
    size_t held_bytes = 0;

    check(input_read(recording, &(struct input_options){.notices = &(struct notice_sink){0}},
                     &pool.recording));
    check(input_read(recording, &(struct input_options){.notices = &(struct notice_sink){0}},
                     &pool.profile));
    for (uint32_t i = 0; i < profile_sample_count(pool.recording); i++) {
        for (int64_t count = profile_values(pool.recording, i)[0]; count > 0; count--)
            VEC_PUSH(&pool.draws, i);
    }
    if (!pool.draws.len)
        check(error_new("%s has no samples", recording));
    check(store_open(folder, &(struct store_limits){UINT64_MAX, UINT64_MAX},
                     &(const struct notice_sink){0}, &store));
    profile_free(draw_interval(&pool, 0));

    size_t before_bytes = heap_bytes();

    for (unsigned i = 0; i < INTERVALS; i++) {
        struct profile *profile = draw_interval(&pool, i);
        uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

        check(store_append(store, profile));
        append_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
        profile_free(profile);
        held_bytes = MAX(held_bytes, MAX(heap_bytes(), before_bytes) - before_bytes);
    }
    store_close(store);
    printf("{\"append_ms\": %f, \"held_bytes\": %zu, \"recorded\": %zu}\n",
           (double)append_ns / INTERVALS / NS_PER_MS, held_bytes, pool.draws.len);
}

static void merge_range(const char *folder, const char *from_s, const char *to_s)
{
    struct store_query query = {strtoll(from_s, NULL, 10) * (int64_t)NS_PER_SECOND,
                                strtoll(to_s, NULL, 10) * (int64_t)NS_PER_SECOND, NULL, NULL, NULL};
    struct profile *profile = NULL;
    uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
    int64_t total = 0;

    check(store_query(folder, &query, &(const struct notice_sink){0}, &profile));

    double seconds = (double)(clock_ns(CLOCK_MONOTONIC) - start_ns) / NS_PER_SECOND;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        total += profile_values(profile, i)[0];
    printf("{\"seconds\": %f, \"samples\": %" PRId64 ", \"rows\": %u, \"bytes\": %zu}\n", seconds,
           total, profile_sample_count(profile), profile_memory_bytes(profile));
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "write"))
        write_day(argv[2], argv[3]);
    else if (argc == 5 && !strcmp(argv[1], "merge"))
        merge_range(argv[2], argv[3], argv[4]);
    else
        return 2;
    return 0;
}
