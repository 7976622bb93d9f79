#include "recording/player.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "capture/perf/sample_maker.h"
#include "recording/record_order.h"
#include "recording/sample_counts.h"

/* Well below what session/walk/ lets wait: 16 MiB of walks, and 2,048 tables. */
#define SLICE_MAX_SAMPLES 512
#define SLICE_MAX_BYTES (2 * MIB)

#define DRAIN_PERIOD_NS (20 * NS_PER_MS)

/* A task is sampled for a while after the record of its exit. */
#define SETTLING_NS NS_PER_SECOND

struct player {
    struct player_config config;
    struct capture_handlers handlers;
    struct record_stream *stream;
    struct record_order order;
    bool has_read_all;
    struct task_table tasks;
    struct sample_maker *maker;
    struct sample_counts counts;
    struct bytes name;
    uint64_t kernel_callers[KERNEL_MAX_FRAMES];
    uint64_t played_ns;
    uint64_t samples_played;
};

struct player *player_new(const struct player_config *config)
{
    const struct perf_file *file = config->file;
    struct player *player = xcalloc(1, sizeof(*player));

    *player = (struct player){
        .config = *config,
        .stream = record_stream_new(file->fd, file->data_start, file->data_end),
        .order.fd = file->fd,
        .maker = sample_maker_new(KERNEL_MAX_FRAMES),
        .played_ns = 1,
    };
    task_table_apply(&player->tasks, &(struct side_record){.type = SIDE_RENAME, .comm = "swapper"});
    return player;
}

void player_free(struct player *player)
{
    if (!player)
        return;
    record_stream_release(&player->stream);
    record_order_free(&player->order);
    task_table_free(&player->tasks);
    sample_maker_free(player->maker);
    sample_counts_free(&player->counts);
    VEC_FREE(&player->name);
    free(player);
}

uint64_t player_now_ns(const struct player *player)
{
    return MAX(player->played_ns, player->config.survey->first_ns);
}

/* Returns the time for the pipeline, which never goes back and is never 0 or UINT64_MAX. */
static uint64_t advance(struct player *player, uint64_t time_ns)
{
    if (player->config.survey->lacks_time)
        return ++player->played_ns;
    player->played_ns = MAX(player->played_ns, MIN(time_ns, UINT64_MAX - 2));
    return player->played_ns;
}

static void play_side_record(struct player *player, struct side_record *side)
{
    struct process_event event;

    side->origin.time_ns = advance(player, side->origin.time_ns);

    bool ends_process = task_table_apply(&player->tasks, side);

    if (side->type == SIDE_EXIT && !ends_process)
        return;
    if (ends_process)
        side->tid = side->pid;
    if (side_record_to_event(side, &event) &&
        (event.type < KERNEL_CODE_LOAD || event.region.start < event.region.end))
        player->handlers.on_event(player->handlers.context, &event);
}

/* perf can be told to leave out the kernel's callers or the user's, or to stop at some depth. */
static void mark_gaps(struct player *player, const struct perf_event_attr *attr,
                      struct sample *head, struct chain *kernel)
{
    if (!head->kernel_leaf || !(attr->sample_type & PERF_SAMPLE_CALLCHAIN))
        return;
    if (attr->exclude_callchain_user && !(attr->sample_type & PERF_SAMPLE_STACK_USER))
        head->stack_end = TRUNCATED_KERNEL_WALK;
    if (attr->exclude_callchain_kernel ||
        (kernel->len + 1 == attr->sample_max_stack && attr->sample_max_stack < KERNEL_MAX_FRAMES)) {
        memcpy(player->kernel_callers, kernel->frames, kernel->len * sizeof(*kernel->frames));
        player->kernel_callers[kernel->len] = KERNEL_FRAMES_CUT;
        *kernel =
            (struct chain){player->kernel_callers, MIN(kernel->len + 1, KERNEL_MAX_FRAMES - 1)};
    }
}

static void play_sample(struct player *player, const struct recorded_event *event,
                        struct sample_record *record)
{
    uint64_t time_ns = advance(player, record->origin.time_ns);

    /* One that comes late keeps its own time. */
    if (player->config.survey->lacks_time || record->origin.time_ns > time_ns)
        record->origin.time_ns = time_ns;
    if (player->config.ignores_copies)
        record->stack = (struct span){0};
    sample_counts_take(&player->counts, player->config.file, event, record);
    VEC_FOR_EACH(count, &player->counts.list) {
        struct captured_sample sample;

        if (count->event->index >= player->config.survey->sample_counts.len)
            continue; /* the file has changed since the survey */

        struct sample *head = sample_maker_make(player->maker, &player->tasks, record, &sample);

        mark_gaps(player, &event->attr, head, &sample.kernel);
        head->weight = count->weight;
        head->detail = player->config.details[count->event->index];
        player->samples_played++;
        player->handlers.on_sample(player->handlers.context, &sample);
    }
}

static void play(struct player *player, const struct file_record *record)
{
    const struct recorded_event *event = perf_file_event_of(player->config.file, record);
    struct sample_record sample;
    struct side_record side;

    if (!event)
        return;
    if (record->header.type != PERF_RECORD_SAMPLE) {
        if (survey_parse_side_record(event, record, &player->name, &side))
            play_side_record(player, &side);
    } else if (sample_record_parse(&event->attr, record->bytes, &sample)) {
        play_sample(player, event, &sample);
    }
}

static void hold(struct player *player, const struct file_record *record)
{
    const struct recorded_event *event = perf_file_event_of(player->config.file, record);
    struct perf_event_header header;
    struct record_origin origin;
    struct span body;

    if (event && record_split(&event->attr, record->bytes, &header, &origin, &body))
        record_order_add(&player->order, record,
                         player->config.survey->lacks_time ? 0 : origin.time_ns);
}

static bool next_in_order(struct player *player, struct file_record *out)
{
    while (!record_order_take(&player->order, out)) {
        if (player->has_read_all)
            return false;
        player->has_read_all = !record_stream_next(player->stream, out);
        if (player->has_read_all)
            record_order_end_file(&player->order);
        else if (out->header.type == PERF_FILE_FINISHED_ROUND)
            record_order_end_round(&player->order);
        else if (out->header.type < PERF_FILE_FIRST_TYPE)
            hold(player, out);
    }
    return true;
}

bool player_play_slice(struct player *player)
{
    uint64_t first = player->samples_played;
    struct file_record record;

    for (size_t bytes = 0;
         bytes < SLICE_MAX_BYTES && player->samples_played - first < SLICE_MAX_SAMPLES;) {
        uint64_t before = player->samples_played;

        if (!next_in_order(player, &record)) {
            player->played_ns = player_now_ns(player) + 1;
            return false;
        }
        play(player, &record);
        bytes += record.bytes.len * MAX(player->samples_played - before, 1);
    }
    return true;
}

static struct error *open_backend(const struct backend_setup *setup, void **state,
                                  struct backend_traits *traits)
{
    struct player *player = setup->argument;

    player->handlers = *setup->handlers;
    *state = player;
    *traits = (struct backend_traits){.drain_period_ns = DRAIN_PERIOD_NS,
                                      .recording = player->config.recording};
    return NULL;
}

static void close_backend(void *state)
{
    ((struct player *)state)->handlers = (struct capture_handlers){0};
}

/* A file is played on its owner's word. */
static void set_sampling(void *state, bool is_sampling)
{
    (void)state, (void)is_sampling;
}

static uint64_t synced_ns(const void *state)
{
    return ((const struct player *)state)->played_ns;
}

static uint64_t drain(void *state, bool ends_profile)
{
    (void)ends_profile;
    return synced_ns(state) - MIN(synced_ns(state), SETTLING_NS);
}

static struct capture_stats read_stats(const void *state)
{
    const struct player *player = state;

    return (struct capture_stats){.samples_taken = player->samples_played,
                                  .events_lost = player->config.survey->lost_count};
}

const struct backend_ops player_backend = {
    .open = open_backend,
    .close = close_backend,
    .set_sampling = set_sampling,
    .drain = drain,
    .synced_ns = synced_ns,
    .read_stats = read_stats,
};
