#include "session/jit_frames.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/u64_map.h"
#include "runtime/jit_process.h"

#define MAX_PROCESSES 1024
#define POLL_PERIOD_NS (20 * NS_PER_MS) /* at most, on behalf of samples */
#define TURN_NS (5 * NS_PER_MS)         /* of reading, before the loop gets its turn */
#define CATCH_UP_NS (2 * NS_PER_SECOND) /* that a closed profile waits for a long file */

struct open_frame {
    struct builder *builder; /* holds a promise of ours */
    uint64_t address;
    uint64_t time_ns;
    uint64_t version; /* of the name that it has */
    uint32_t location;
};

struct tracked {
    uint32_t pid;
    uint64_t image;
    struct jit_process *jit;
    VEC(struct open_frame) open;
    uint64_t polled_ns;
    uint64_t ended_ns;     /* when we saw that it had, or 0 */
    uint64_t due_since_ns; /* since when a last look has waited for reading, or 0 */
    bool has_news;
};

struct jit_frames {
    struct process_table *processes;
    struct code_files files;
    struct u64_map tracked;
    struct event *next_turn;
    uint64_t swept_ns;
    uint64_t turn_end_ns;
    bool has_warned_of_count;
};

static uint64_t key_of(const struct process *process)
{
    return hash_combine(hash_combine(0, process->pid), process->image);
}

static void schedule_turn(struct jit_frames *frames)
{
    event_add(frames->next_turn, &(struct timeval){0});
}

static void poll_files(struct jit_frames *frames, struct tracked *tracked)
{
    tracked->polled_ns = process_table_now_ns(frames->processes);
    tracked->has_news |= jit_process_poll(tracked->jit, tracked->polled_ns);
}

static void rename_frame(struct open_frame *frame, const struct jit_match *match)
{
    AUTO_JIT_NAME struct jit_name name = {0};

    if (!match->file || match->version == frame->version ||
        !match->file->format->describe(match->file, match->piece, frame->address, &name))
        return;
    builder_name_jit_frame(frame->builder, frame->location, &name);
    frame->version = match->version;
}

static void review_frames(struct tracked *tracked, bool is_last_look)
{
    size_t kept = 0;

    VEC_FOR_EACH(frame, &tracked->open) {
        bool is_settled = is_last_look || builder_is_finishing(frame->builder);

        if (tracked->has_news) {
            struct jit_match match = jit_process_find(tracked->jit, frame->address, frame->time_ns);

            rename_frame(frame, &match);
            is_settled |= match.is_final && match.version == frame->version;
        }
        if (is_settled)
            builder_got_sample(frame->builder);
        else
            tracked->open.items[kept++] = *frame;
    }
    tracked->open.len = kept;
    tracked->has_news = false;
    if (!kept)
        VEC_FREE(&tracked->open);
}

static bool has_run_out_of_time(struct tracked *tracked, bool is_last_look)
{
    bool is_due = is_last_look || builder_is_finishing(tracked->open.items[0].builder);

    if (is_due && !tracked->due_since_ns)
        tracked->due_since_ns = tracked->polled_ns;
    return is_due && tracked->polled_ns - tracked->due_since_ns > CATCH_UP_NS;
}

static void free_tracked(struct tracked *tracked)
{
    jit_process_free(tracked->jit);
    VEC_FREE(&tracked->open);
    free(tracked);
}

static bool serve(void *value, void *context)
{
    struct tracked *tracked = value;
    struct jit_frames *frames = context;
    bool is_last_look = tracked->ended_ns && tracked->ended_ns < frames->swept_ns;

    if (!tracked->ended_ns &&
        !process_table_is_running(frames->processes, tracked->pid, tracked->image))
        tracked->ended_ns = process_table_now_ns(frames->processes);
    if (tracked->open.len) {
        do
            poll_files(frames, tracked);
        while (jit_process_is_behind(tracked->jit) && tracked->polled_ns < frames->turn_end_ns);
        if (jit_process_is_behind(tracked->jit) && !has_run_out_of_time(tracked, is_last_look)) {
            schedule_turn(frames);
            return true;
        }
        tracked->due_since_ns = 0;
        review_frames(tracked, is_last_look);
    }
    if (is_last_look)
        free_tracked(tracked);
    return !is_last_look;
}

static void take_turn(evutil_socket_t fd, short what, void *context)
{
    struct jit_frames *frames = context;

    (void)fd, (void)what;
    frames->turn_end_ns = process_table_now_ns(frames->processes) + TURN_NS;
    u64_map_retain(&frames->tracked, serve, frames);
}

struct jit_frames *jit_frames_new(struct event_base *loop, const struct jit_frames_config *config)
{
    struct jit_frames *frames = xcalloc(1, sizeof(*frames));

    frames->processes = config->processes;
    frames->files.notices = *config->notices;
    frames->next_turn = evtimer_new(loop, take_turn, frames);
    return frames;
}

void jit_frames_free(struct jit_frames *frames)
{
    if (!frames)
        return;
    U64_MAP_FOR_EACH(slot, &frames->tracked)
        free_tracked(slot->value);
    u64_map_free(&frames->tracked);
    event_free(frames->next_turn);
    free(frames);
}

/* Returns NULL where there are too many. */
static struct tracked *track(struct jit_frames *frames, const struct process *process)
{
    struct tracked *tracked = u64_map_get(&frames->tracked, key_of(process));

    if (tracked)
        return tracked;
    if (frames->tracked.len == MAX_PROCESSES) {
        if (!frames->has_warned_of_count)
            notice(&frames->files.notices, NOTICE_WARNING,
                   "more than %d processes have generated code; that of the rest has no names",
                   MAX_PROCESSES);
        frames->has_warned_of_count = true;
        return NULL;
    }
    tracked = xcalloc(1, sizeof(*tracked));
    tracked->pid = process->pid;
    tracked->image = process->image;
    tracked->jit =
        jit_process_new(&frames->files, process, process_table_now_ns(frames->processes));
    u64_map_put(&frames->tracked, key_of(process), tracked);
    return tracked;
}

/* Not the kernel's own pages, such as [vsyscall]. A program may call its own "[anon:NAME]". */
static bool may_be_generated(const struct mapping *mapping)
{
    const char *name = mapping->region.name;

    return (!mapping->file && (name[0] != '[' || name[1] == 'a')) ||
           jit_process_is_marker(&mapping->region);
}

void jit_frames_note_process(struct jit_frames *frames, const struct process *process)
{
    VEC_FOR_EACH(range, &process->space.current) {
        if (may_be_generated(range->mapping)) {
            track(frames, process);
            return;
        }
    }
}

void jit_frames_note_event(struct jit_frames *frames, const struct process_event *event)
{
    const struct process *process =
        event->type == PROCESS_MAP ? process_table_newest(frames->processes, event->pid) : NULL;

    if (!process || !process->image)
        return;

    const struct mapped_range *range =
        address_space_find(&process->space, event->region.start, event->time_ns);
    struct tracked *tracked =
        range && may_be_generated(range->mapping) ? track(frames, process) : NULL;

    if (tracked)
        jit_process_note_region(tracked->jit, process, &event->region);
}

/* A marker whose event was lost shows up in a snapshot of /proc. */
static void look_for_markers(struct tracked *tracked, const struct process *process)
{
    if (process->snapshot_ns <= tracked->polled_ns)
        return;
    VEC_FOR_EACH(range, &process->space.current)
        jit_process_note_region(tracked->jit, process, &range->mapping->region);
}

uint32_t jit_frames_add(struct jit_frames *frames, struct builder *builder,
                        const struct process *process, const struct mapping *mapping,
                        uint64_t address, const struct sample *head)
{
    uint64_t time_ns = head->time_ns;
    struct tracked *tracked = track(frames, process);
    struct open_frame frame = {.builder = builder, .address = address, .time_ns = time_ns};

    if (!tracked) {
        builder_jit_frame(builder, mapping, address, 0, &frame.location);
        return frame.location;
    }
    if (time_ns > tracked->polled_ns + POLL_PERIOD_NS) {
        look_for_markers(tracked, process);
        poll_files(frames, tracked);
    }

    struct jit_match match = jit_process_find(tracked->jit, address, time_ns);
    /* Until a long file has been read, only the time tells what was at an address. */
    uint64_t version = jit_process_is_behind(tracked->jit) ? time_ns : match.version;

    if (!builder_jit_frame(builder, mapping, address, hash_combine(key_of(process), version),
                           &frame.location))
        return frame.location;
    rename_frame(&frame, &match);
    builder_expect_sample(builder);
    VEC_PUSH(&tracked->open, frame);
    if (builder_is_finishing(builder) || jit_process_is_behind(tracked->jit))
        schedule_turn(frames);
    return frame.location;
}

void jit_frames_sweep(struct jit_frames *frames, uint64_t time_ns)
{
    frames->swept_ns = time_ns;
    take_turn(-1, 0, frames);
}

void jit_frames_note_finish(struct jit_frames *frames)
{
    if (frames->tracked.len)
        schedule_turn(frames);
}
