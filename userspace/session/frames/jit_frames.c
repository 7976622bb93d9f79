#include "session/frames/jit_frames.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "abi/control.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/u64_map.h"
#include "capture/capture.h"
#include "runtime/jit/jit_process.h"

#define MAX_PROCESSES 1024
#define SEARCH_PERIOD_NS (20 * NS_PER_MS) /* for a first file, at most, on behalf of samples */
#define TURN_NS (5 * NS_PER_MS)           /* of reading, before the loop gets its turn */
#define CATCH_UP_NS (2 * NS_PER_SECOND)   /* that a closed profile waits for a long file */

/* A look at a watched file costs about as much as a sample does, so they keep pace. */
#define LOOKS_PER_DRAIN 25
#define MIN_LOOK_PERIOD_NS (10 * NS_PER_MS)
#define WATCHED_DRAINS 3 /* after a file last grew */
#define TIMED_DRAINS 3   /* after a process's last frame */

#define FRAME_NAME_AMBIGUOUS "[reused address]"
#define VERSION_AMBIGUOUS UINT64_MAX

/* One location, and the samples that have it. */
struct open_frame {
    struct builder *builder; /* holds a promise of ours */
    uint64_t address;
    uint64_t first_ns;
    uint64_t last_ns;
    uint64_t count;
    uint64_t version; /* of the name that it has */
    uint32_t location;
    bool is_settled;
    bool was_renamed; /* so its key no longer stands for its name */
};

struct tracked {
    struct jit_frames *owner;
    uint32_t pid;
    uint64_t image;
    struct jit_process *jit;
    struct u64_map open;
    uint64_t polled_ns;
    uint64_t news_ns;        /* when a poll last found something */
    uint64_t snapshot_ns;    /* the last one that was searched for markers */
    uint64_t wanted_ns;      /* when it last showed generated code */
    uint64_t timed_since_ns; /* since when the sampler keeps its times apart, or 0 */
    uint64_t ended_ns;       /* when we saw that it had, or 0 */
    uint64_t due_since_ns;   /* since when a last look has waited for reading, or 0 */
    bool has_news;
    bool is_last_look;
};

struct jit_frames {
    struct capture *capture;
    struct process_table *processes;
    struct session_stats *stats;
    struct code_files files;
    struct u64_map tracked;
    struct event *next_turn;
    struct event *next_look;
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

static void schedule_look(struct jit_frames *frames)
{
    uint64_t period_ns = capture_traits(frames->capture)->drain_period_ns / LOOKS_PER_DRAIN;
    struct timeval delay = timeval_from_ns(MAX(period_ns, MIN_LOOK_PERIOD_NS));

    if (!evtimer_pending(frames->next_look, NULL))
        evtimer_add(frames->next_look, &delay);
}

static void set_pid_bit(volatile uint64_t *bits, uint32_t pid)
{
    bits[pid / 64 % TIMED_PID_WORDS] |= UINT64_C(1) << pid % 64;
}

static bool is_watched(const struct tracked *tracked)
{
    uint64_t patience_ns =
        WATCHED_DRAINS * capture_traits(tracked->owner->capture)->drain_period_ns;

    return tracked->timed_since_ns && !tracked->ended_ns && !tracked->owner->files.recording &&
           tracked->polled_ns < tracked->news_ns + patience_ns &&
           jit_process_has_file(tracked->jit, true);
}

static void poll_files(struct tracked *tracked)
{
    tracked->polled_ns = process_table_now_ns(tracked->owner->processes);
    if (jit_process_poll(tracked->jit, tracked->polled_ns)) {
        tracked->has_news = true;
        tracked->news_ns = tracked->polled_ns;
    }
}

static void want_times(struct tracked *tracked)
{
    struct jit_frames *frames = tracked->owner;

    tracked->wanted_ns = capture_synced_ns(frames->capture);
    if (!tracked->timed_since_ns && jit_process_has_file(tracked->jit, false)) {
        if (capture_traits(frames->capture)->timed_pids)
            set_pid_bit(capture_traits(frames->capture)->timed_pids, tracked->pid);
        tracked->timed_since_ns = process_table_now_ns(frames->processes);
    }
    if (is_watched(tracked))
        schedule_look(frames);
}

static void review_timed_pids(struct jit_frames *frames)
{
    uint64_t patience_ns = TIMED_DRAINS * capture_traits(frames->capture)->drain_period_ns;
    volatile uint64_t *timed_pids = capture_traits(frames->capture)->timed_pids;
    uint64_t bits[TIMED_PID_WORDS] = {0};

    U64_MAP_FOR_EACH(slot, &frames->tracked) {
        struct tracked *tracked = slot->value;

        if (tracked->wanted_ns + patience_ns < frames->swept_ns)
            tracked->timed_since_ns = 0;
        if (tracked->timed_since_ns)
            set_pid_bit(bits, tracked->pid);
    }
    for (size_t i = 0; timed_pids && i < TIMED_PID_WORDS; i++)
        timed_pids[i] = bits[i];
}

static uint64_t version_of(const struct jit_match *match)
{
    return match->is_ambiguous ? VERSION_AMBIGUOUS : match->version;
}

/* Returns whether the name changed. */
static bool rename_frame(struct jit_frames *frames, struct open_frame *frame,
                         const struct jit_match *match)
{
    AUTO_JIT_NAME struct jit_name name = {0};

    if (!match->file || version_of(match) == frame->version)
        return false;
    if (match->is_ambiguous) {
        name = (struct jit_name){.function = xstrdup(FRAME_NAME_AMBIGUOUS), .kind = FRAME_JIT};
        frames->stats->jit_frames_ambiguous += frame->count;
    } else if (!match->file->format->describe(match->file, match->body, frame->address, &name)) {
        return false;
    }
    builder_name_jit_frame(frame->builder, frame->location, &name);
    frame->version = version_of(match);
    return true;
}

static bool review_frame(void *value, void *context)
{
    struct open_frame *frame = value;
    struct tracked *tracked = context;

    if (tracked->has_news && !frame->is_settled && frame->version != VERSION_AMBIGUOUS) {
        struct jit_match match =
            jit_process_find(tracked->jit, frame->address, frame->first_ns, frame->last_ns);

        frame->was_renamed |= rename_frame(tracked->owner, frame, &match);
        frame->is_settled = match.is_final && match.version == frame->version;
    }
    if (!tracked->is_last_look && !builder_is_finishing(frame->builder))
        return true;
    builder_got_sample(frame->builder);
    free(frame);
    return false;
}

static void review_frames(struct tracked *tracked)
{
    u64_map_retain(&tracked->open, review_frame, tracked);
    tracked->has_news = false;
    if (!tracked->open.len)
        u64_map_free(&tracked->open);
}

static bool is_due(const struct tracked *tracked)
{
    U64_MAP_FOR_EACH(slot, &tracked->open) {
        if (tracked->is_last_look ||
            builder_is_finishing(((const struct open_frame *)slot->value)->builder))
            return true;
    }
    return false;
}

static bool has_run_out_of_time(struct tracked *tracked)
{
    if (!tracked->due_since_ns && is_due(tracked))
        tracked->due_since_ns = tracked->polled_ns;
    return tracked->due_since_ns && tracked->polled_ns - tracked->due_since_ns > CATCH_UP_NS;
}

static void free_tracked(struct tracked *tracked)
{
    jit_process_free(tracked->jit);
    U64_MAP_FOR_EACH(slot, &tracked->open)
        free(slot->value);
    u64_map_free(&tracked->open);
    free(tracked);
}

static bool serve(void *value, void *context)
{
    struct tracked *tracked = value;
    struct jit_frames *frames = context;

    tracked->is_last_look = tracked->ended_ns && tracked->ended_ns < frames->swept_ns;
    if (!tracked->ended_ns &&
        !process_table_is_running(frames->processes, tracked->pid, tracked->image))
        tracked->ended_ns = process_table_now_ns(frames->processes);
    if (tracked->open.len) {
        do
            poll_files(tracked);
        while (jit_process_is_behind(tracked->jit) && tracked->polled_ns < frames->turn_end_ns);
        if (jit_process_is_behind(tracked->jit) && !has_run_out_of_time(tracked)) {
            schedule_turn(frames);
            return true;
        }
        tracked->due_since_ns = 0;
        review_frames(tracked);
    }
    if (!tracked->is_last_look)
        return true;
    free_tracked(tracked);
    return false;
}

static void take_turn(evutil_socket_t fd, short what, void *context)
{
    struct jit_frames *frames = context;

    (void)fd, (void)what;
    frames->turn_end_ns = process_table_now_ns(frames->processes) + TURN_NS;
    u64_map_retain(&frames->tracked, serve, frames);
    review_timed_pids(frames);
}

/* A line's time is known to lie between two looks. */
static void take_look(evutil_socket_t fd, short what, void *context)
{
    struct jit_frames *frames = context;

    (void)fd, (void)what;
    U64_MAP_FOR_EACH(slot, &frames->tracked) {
        struct tracked *tracked = slot->value;

        if (!is_watched(tracked))
            continue;
        if (!jit_process_is_behind(tracked->jit))
            poll_files(tracked);
        schedule_look(frames);
    }
}

struct jit_frames *jit_frames_new(struct event_base *loop, const struct jit_frames_config *config)
{
    struct jit_frames *frames = xcalloc(1, sizeof(*frames));

    frames->capture = config->capture;
    frames->processes = config->processes;
    frames->stats = config->stats;
    frames->files.helpers = process_table_helpers(config->processes);
    frames->files.notices = *config->notices;
    frames->files.recording = capture_traits(config->capture)->recording;
    frames->next_turn = evtimer_new(loop, take_turn, frames);
    frames->next_look = evtimer_new(loop, take_look, frames);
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
    event_free(frames->next_look);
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
    tracked->owner = frames;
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

    return (!mapping->file && (name[0] != '[' || name[1] == 'a')) || jit_process_is_marker(mapping);
}

void jit_frames_note_process(struct jit_frames *frames, const struct process *process)
{
    RANGE_SET_FOR_EACH(range, &process->space.current) {
        if (!may_be_generated(range->mapping))
            continue;

        struct tracked *tracked = track(frames, process);

        if (tracked) {
            poll_files(tracked);
            want_times(tracked);
        }
        return;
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
        jit_process_note_region(tracked->jit, process, range->mapping);
}

/* A marker whose event was lost shows up in a snapshot of /proc. */
static void look_for_markers(struct tracked *tracked, const struct process *process)
{
    if (process->snapshot_ns == tracked->snapshot_ns)
        return;
    tracked->snapshot_ns = process->snapshot_ns;
    RANGE_SET_FOR_EACH(range, &process->space.current)
        jit_process_note_region(tracked->jit, process, range->mapping);
}

/* A count has the time of its first sample. Returns the latest that its last one can have. */
static uint64_t last_time_ns(const struct tracked *tracked, const struct sample *head)
{
    uint64_t last_ns = capture_synced_ns(tracked->owner->capture);

    if (head->count <= 1)
        return head->time_ns;
    if (tracked->timed_since_ns && head->source != SOURCE_OFF_CPU) {
        uint64_t end_of_moment_ns = head->time_ns | ((UINT64_C(1) << TIMED_MOMENT_SHIFT) - 1);

        last_ns = MIN(last_ns, MAX(end_of_moment_ns, tracked->timed_since_ns));
    }
    return MAX(last_ns, head->time_ns);
}

/* Returns the frame that takes samples like `wanted`, or a copy of it. */
static struct open_frame *frame_for(struct tracked *tracked, const struct mapping *mapping,
                                    struct open_frame wanted, uint64_t code_id)
{
    for (;; code_id = hash_combine(code_id, 1)) {
        bool is_new =
            builder_jit_frame(wanted.builder, mapping, wanted.address, code_id, &wanted.location);
        uint64_t key = hash_combine(hash_combine(0, (uintptr_t)wanted.builder), wanted.location);
        struct open_frame *frame =
            is_new ? xmemdup(&wanted, sizeof(wanted)) : u64_map_get(&tracked->open, key);

        if (is_new) {
            u64_map_put(&tracked->open, key, frame);
            builder_expect_sample(wanted.builder);
        }
        if (frame && !frame->was_renamed)
            return frame;
    }
}

uint32_t jit_frames_add(struct jit_frames *frames, struct builder *builder,
                        const struct process *process, const struct mapping *mapping,
                        uint64_t address, const struct sample *head)
{
    struct tracked *tracked = track(frames, process);
    uint32_t location;

    if (!tracked) {
        builder_jit_frame(builder, mapping, address, 0, &location);
        return location;
    }

    uint64_t last_ns = last_time_ns(tracked, head);
    uint64_t patience_ns = jit_process_has_file(tracked->jit, false) ? 0 : SEARCH_PERIOD_NS;

    look_for_markers(tracked, process);
    if (last_ns >= tracked->polled_ns + patience_ns)
        poll_files(tracked);
    want_times(tracked);

    struct jit_match match = jit_process_find(tracked->jit, address, head->time_ns, last_ns);
    /* Until a long file has been read, only the time tells what was at an address. */
    uint64_t version = jit_process_is_behind(tracked->jit) ? head->time_ns : version_of(&match);
    struct open_frame wanted = {.builder = builder, .address = address, .first_ns = UINT64_MAX};
    struct open_frame *frame =
        frame_for(tracked, mapping, wanted, hash_combine(key_of(process), version));

    if (frame->first_ns == UINT64_MAX)
        rename_frame(frames, frame, &match);
    frame->first_ns = MIN(frame->first_ns, head->time_ns);
    frame->last_ns = MAX(frame->last_ns, last_ns);
    frame->count += head->count;
    frame->is_settled = false;
    if (frame->version == VERSION_AMBIGUOUS)
        frames->stats->jit_frames_ambiguous += head->count;
    if (builder_is_finishing(builder) || jit_process_is_behind(tracked->jit))
        schedule_turn(frames);
    return frame->location;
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
