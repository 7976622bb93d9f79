/* Allocations as a source of samples. Feeds hear of them, and the table keeps those still held.
 *
 * A uprobe's program can be interrupted by a tick or a switch of tasks, whose programs take the
 * CPU's working memory without asking. So beside those, the heap's programs are loaded as a twin of
 * the sampler, which has working memory of its own. It is loaded when a feed first needs it. */

#include <bpf/libbpf.h>
#include <stdlib.h>

#include "capture/bpf/gates.h"
#include "capture/sources/heap/alloc_probes.h"
#include "capture/sources/heap/heap_feed.h"
#include "capture/sources/heap/heap_table.h"
#include "profile/levels.h"
#include "sampler.skel.h"

extern const struct heap_feed_ops preload_feed;

static const struct heap_feed_ops *const feeds[] = {
    &alloc_probes_feed,
    &preload_feed,
};

struct feed {
    const struct heap_feed_ops *ops;
    void *state;
};

struct heap_source {
    struct source_setup setup;
    VEC(struct feed) feeds;
    struct sampler twin;
    struct sampler *sampler; /* with the heap's programs; NULL until it is loaded */
    struct error *refusal;   /* why it cannot be */
    struct heap_table *table;
    struct gates gates;
    bool is_sampling;
};

#define FOR_EACH_FEED_WITH(operation, feed, heap)                                                  \
    VEC_FOR_EACH(feed, &(heap)->feeds)                                                             \
        if ((feed)->state && (feed)->ops->operation)

static bool is_wanted(const struct capture_config *config)
{
    return config->heap.is_on;
}

/* No source adds to these: the session's ledger fills them in. */
static void describe(const struct capture_config *config, struct measures *out)
{
    bool is_alone = !out->len;

    measures_add(out, (struct measure){TYPE_ALLOC_OBJECTS, "count", 0, true});
    measures_add(out, (struct measure){TYPE_ALLOC_SPACE, "bytes", 0, true});
    measures_add(out, (struct measure){TYPE_INUSE_OBJECTS, "count", 0, true});
    measures_add(out, (struct measure){TYPE_INUSE_SPACE, "bytes", 0, true});
    out->heap_rate = (int64_t)heap_config_rate(&config->heap);
    if (is_alone) {
        out->default_index = out->len - 1;
        out->period = out->heap_rate;
    }
}

static bool is_feed_wanted(size_t index, const struct capture_config *config)
{
    return feeds[index] && feeds[index]->is_wanted(config);
}

static struct error *configure_programs(struct sampler *sampler,
                                        const struct capture_config *config)
{
    struct sampler_bpf *bpf = sampler->bpf;

    bpf->rodata->settings.takes_heap = true;
    bpf->rodata->heap_settings.rate = heap_config_rate(&config->heap);
    bpf_program__set_autoload(bpf->progs.on_heap_exit, true);
    bpf_program__set_autoload(bpf->progs.on_heap_exec, true);
    gates_configure(sampler);
    heap_table_configure(sampler, config);
    for (size_t i = 0; i < ARRAY_LEN(feeds); i++) {
        if (is_feed_wanted(i, config) && feeds[i]->configure)
            TRY(feeds[i]->configure(sampler, config));
    }
    return NULL;
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    if (!capture_is_of_heap_alone(config))
        return NULL;
    sampler_expect_bursts(sampler);
    return configure_programs(sampler, config);
}

static struct error *start(struct heap_source *heap)
{
    struct sampler *sampler = heap->setup.sampler;

    if (!capture_is_of_heap_alone(heap->setup.config)) {
        TRY(sampler_load_twin(&heap->twin, sampler, heap->setup.config, configure_programs));
        sampler = &heap->twin;
    }

    struct sampler_bpf *bpf = sampler->bpf;

    TRY(sampler_attach_tracepoint(bpf->progs.on_heap_exit, &bpf->links.on_heap_exit));
    TRY(sampler_attach_tracepoint(bpf->progs.on_heap_exec, &bpf->links.on_heap_exec));
    TRY(gates_map(&heap->gates, sampler));
    gates_set_open(&heap->gates, heap->is_sampling, &(struct id_list){0});
    heap->table = heap_table_new(&heap->setup, sampler);
    heap->sampler = sampler;
    if (sampler == &heap->twin)
        bpf_capture_add_twin(heap->setup.capture, sampler);
    return NULL;
}

struct error *heap_source_sampler(struct heap_source *heap, struct sampler **out)
{
    if (!heap->sampler && !heap->refusal)
        heap->refusal = start(heap);
    *out = heap->sampler;
    return heap->refusal ? error_new("%s", heap->refusal->message) : NULL;
}

static struct error *open_heap(const struct source_setup *setup, void **state)
{
    struct heap_source *heap = *state = xcalloc(1, sizeof(*heap));

    heap->setup = *setup;
    if (!setup->config->heap.is_continuous)
        TRY(start(heap));
    VEC_RESERVE(&heap->feeds, ARRAY_LEN(feeds));
    for (size_t i = 0; i < ARRAY_LEN(feeds); i++) {
        if (!is_feed_wanted(i, setup->config))
            continue;
        VEC_PUSH(&heap->feeds, {feeds[i], NULL});
        TRY(feeds[i]->open(&heap->setup, heap, &heap->feeds.items[heap->feeds.len - 1].state));
    }
    return NULL;
}

static void set_sampling(void *state, bool is_sampling)
{
    struct heap_source *heap = state;

    heap->is_sampling = is_sampling;
    gates_set_open(&heap->gates, is_sampling, &(struct id_list){0});
    FOR_EACH_FEED_WITH(set_sampling, feed, heap)
        feed->ops->set_sampling(feed->state, is_sampling);
}

static void follow(void *state, uint32_t pid)
{
    struct heap_source *heap = state;

    FOR_EACH_FEED_WITH(follow, feed, heap)
        feed->ops->follow(feed->state, pid);
}

static void note_event(void *state, const struct process_event *event)
{
    struct heap_source *heap = state;

    FOR_EACH_FEED_WITH(note_event, feed, heap)
        feed->ops->note_event(feed->state, event);
}

static void barrier(void *state)
{
    gates_barrier(&((struct heap_source *)state)->gates);
}

static void before_drain(void *state, bool ends_profile)
{
    struct heap_source *heap = state;

    FOR_EACH_FEED_WITH(before_drain, feed, heap)
        feed->ops->before_drain(feed->state, ends_profile);
    if (heap->table && !ends_profile)
        heap_table_sweep(heap->table);
}

static bool take_record(void *state, const void *record)
{
    struct heap_source *heap = state;

    if (*(const uint32_t *)record == RECORD_HEAP_RANGE) {
        if (heap->table)
            heap_table_take_range(heap->table, record);
        return true;
    }
    FOR_EACH_FEED_WITH(take_record, feed, heap) {
        if (feed->ops->take_record(feed->state, record))
            return true;
    }
    return false;
}

static void note_refusal(void *state, const struct sample *head)
{
    struct heap_source *heap = state;

    if (head->source == SOURCE_HEAP && heap->table)
        heap_table_note_refusal(heap->table, head->image);
}

static void keep_heap(void *state, uint32_t pid)
{
    struct heap_source *heap = state;

    if (heap->table)
        heap_table_keep(heap->table, pid);
}

static void read_heap(void *state, struct heap_reading *out)
{
    struct heap_source *heap = state;

    if (heap->table)
        heap_table_read(heap->table, out);
}

static void read_stats(const void *state, struct capture_stats *out)
{
    const struct heap_source *heap = state;

    if (heap->table)
        heap_table_read_stats(heap->table, out);
}

static void close_heap(void *state)
{
    struct heap_source *heap = state;

    FOR_EACH_FEED_WITH(close, feed, heap)
        feed->ops->close(feed->state);
    VEC_FREE(&heap->feeds);
    heap_table_free(heap->table);
    gates_unmap(&heap->gates);
    sampler_close_twin(&heap->twin);
    error_free(heap->refusal);
    free(heap);
}

const struct source_ops heap_source = {
    .is_wanted = is_wanted,
    .describe = describe,
    .configure = configure,
    .open = open_heap,
    .set_sampling = set_sampling,
    .follow = follow,
    .note_event = note_event,
    .barrier = barrier,
    .before_drain = before_drain,
    .take_record = take_record,
    .note_refusal = note_refusal,
    .keep_heap = keep_heap,
    .read_heap = read_heap,
    .read_stats = read_stats,
    .close = close_heap,
};
