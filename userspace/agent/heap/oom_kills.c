#include "agent/heap/oom_kills.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "abi/sample.h"
#include "agent/heap/oom_folder.h"
#include "base/clock.h"
#include "base/cursor.h"
#include "base/loop.h"
#include "format/formats.h"
#include "helper/helper.h"
#include "profile/last_heap.h"

/* A Go process's profile is copied as it exits, which it does a moment after the kill. */
#define READING_DELAY_NS (300 * NS_PER_MS)

/* A reading is of all processes, so kills that follow each other share one. */
#define READING_GAP_NS (2 * NS_PER_SECOND)

#define MAX_VICTIMS 256
#define MAX_QUEUED_FILES OOM_FILES_MAX

/* Any user can have processes killed as fast as they start. */
#define LINES_PER_PERIOD 32
#define LINES_PERIOD_NS (60 * NS_PER_SECOND)

struct line_budget {
    uint64_t until_ns;
    unsigned used;
};

struct victim {
    uint32_t pid;
    char comm[COMM_BYTES + 1];
    int64_t unix_ns;
    uint64_t last_piece;  /* 0 until its reading has been asked for */
    struct profile *heap; /* from the latest reading that had it, or NULL */
    bool is_crowded_out;  /* a reading had it, but there would be no room for its file */
};

struct queued_file {
    char *what; /* the start of its line in the log */
    char *path;
};

struct oom_kills {
    struct log *log;
    struct notice_sink notices;
    struct oom_kills_hooks hooks;
    struct event *timer;
    uint64_t next_reading_ns;
    VEC(struct victim) victims;
    struct helper *helper;
    struct dying_children dying;
    VEC(struct queued_file) queue;
    struct oom_kills_stats stats;
    struct line_budget file_lines;
    struct line_budget other_lines;
};

static bool may_log(struct oom_kills *kills, struct line_budget *budget)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (now_ns >= budget->until_ns)
        *budget = (struct line_budget){now_ns + LINES_PERIOD_NS, 0};
    if (budget->used < LINES_PER_PERIOD) {
        budget->used++;
        return true;
    }
    notice(&kills->notices, NOTICE_WARNING,
           "too many processes are killed for lack of memory for a line each; the metrics count "
           "them, and files are still written");
    return false;
}

/* To those of the first `count` victims that have none. */
static void assign_piece(struct oom_kills *kills, size_t count, uint64_t number)
{
    for (size_t i = 0; i < count; i++)
        kills->victims.items[i].last_piece = kills->victims.items[i].last_piece ?: number;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct oom_kills *kills = context;
    size_t count = kills->victims.len; /* the cut may tell of more, which get the next reading */

    (void)fd, (void)what;
    kills->next_reading_ns = clock_ns(CLOCK_MONOTONIC) + READING_GAP_NS;
    assign_piece(kills, count, kills->hooks.read_heaps(kills->hooks.context));
}

struct oom_kills *oom_kills_new(struct event_base *loop, struct log *log,
                                const struct oom_kills_hooks *hooks)
{
    struct oom_kills *kills = xcalloc(1, sizeof(*kills));

    *kills = (struct oom_kills){
        .log = log,
        .notices = log_sink(log),
        .hooks = *hooks,
        .timer = evtimer_new(loop, on_timer, kills),
        .helper = helper_new(loop, "cbpfprof-oom", &kills->dying),
    };
    return kills;
}

static void count_loss(struct oom_kills *kills, const char *what, const char *cause)
{
    kills->stats.files_lost++;
    if (may_log(kills, &kills->other_lines))
        log_warning(kills->log, "%s, and its last heap profile is lost: %s", what, cause);
}

void oom_kills_free(struct oom_kills *kills)
{
    if (!kills)
        return;
    helper_free(kills->helper);
    dying_children_free(&kills->dying);
    VEC_FOR_EACH(file, &kills->queue) {
        count_loss(kills, file->what, "the disk does not answer");
        free(file->what);
        free(file->path);
    }
    VEC_FOR_EACH(victim, &kills->victims) {
        AUTO_FREE char *what = last_heap_describe_kill(victim->pid, victim->comm);

        count_loss(kills, what, "its names did not come in time");
        profile_free(victim->heap);
    }
    VEC_FREE(&kills->queue);
    VEC_FREE(&kills->victims);
    loop_release_event(&kills->timer);
    free(kills);
}

void oom_kills_note(struct oom_kills *kills, uint32_t pid, const char *comm)
{
    struct victim victim = {.pid = pid, .unix_ns = (int64_t)clock_ns(CLOCK_REALTIME)};
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    /* Both samplers tell of a kill during a reload. */
    VEC_FOR_EACH(other, &kills->victims) {
        if (other->pid == pid)
            return;
    }
    kills->stats.kills++;
    if (kills->victims.len == MAX_VICTIMS) {
        kills->stats.files_lost++;
        notice(&kills->notices, NOTICE_WARNING,
               "over %d processes were killed for lack of memory at once, so the last heap profile "
               "of PID %" PRIu32 " is lost",
               MAX_VICTIMS, pid);
        return;
    }
    snprintf(victim.comm, sizeof(victim.comm), "%s", comm);
    VEC_PUSH(&kills->victims, victim);
    if (!evtimer_pending(kills->timer, NULL))
        loop_arm(kills->timer, MAX(now_ns + READING_DELAY_NS, kills->next_reading_ns) - now_ns);
}

/* The request is the folder and the name, as strings, and then the contents. The reply is empty,
 * or the cause of a failure as a string. */
static void write_errand(const struct errand_message *request, struct errand_message *reply)
{
    struct cursor cursor = cursor_over(bytes_span(&request->data));
    const char *folder = cursor_string(&cursor);
    const char *name = cursor_string(&cursor);
    size_t skipped = strlen(folder) + strlen(name) + 2;
    AUTO_ERROR struct error *error = oom_folder_add(
        folder, name, (struct span){request->data.items + skipped, request->data.len - skipped});

    if (error)
        VEC_APPEND(&reply->data, error->message, strlen(error->message) + 1);
}

static void on_written(void *context, struct errand_message *reply)
{
    struct oom_kills *kills = context;
    AUTO_FREE char *what = kills->queue.items[0].what;
    AUTO_FREE char *path = kills->queue.items[0].path;

    memmove(kills->queue.items, kills->queue.items + 1,
            --kills->queue.len * sizeof(*kills->queue.items));
    if (!reply || reply->data.len) {
        count_loss(kills, what,
                   reply ? (const char *)reply->data.items : "the process that writes it has died");
        return;
    }
    kills->stats.files_written++;
    if (may_log(kills, &kills->file_lines))
        log_warning(kills->log, "%s; its last heap profile is in %s", what, path);
}

static struct error *queue_file(struct oom_kills *kills, const struct victim *victim,
                                const char *what, const char *folder)
{
    AUTO_FREE char *name = oom_file_name(victim->unix_ns, victim->pid, victim->comm);
    AUTO_BYTES struct bytes request = {0};

    if (kills->queue.len == MAX_QUEUED_FILES)
        return error_new("%d others wait to be written", MAX_QUEUED_FILES);
    VEC_APPEND(&request, folder, strlen(folder) + 1);
    VEC_APPEND(&request, name, strlen(name) + 1);
    TRY(format_write_bytes(format_by_name("pprof"), victim->heap, NULL, &request));
    VEC_PUSH(&kills->queue, {xstrdup(what), xasprintf("%s/%s", folder, name)});
    helper_submit(kills->helper, &(struct errand){write_errand, bytes_span(&request),
                                                  .done = on_written, .context = kills});
    return NULL;
}

static void save(struct oom_kills *kills, const struct victim *victim, const char *folder)
{
    AUTO_FREE char *what = last_heap_describe_kill(victim->pid, victim->comm);
    AUTO_ERROR struct error *error = victim->heap ? queue_file(kills, victim, what, folder) : NULL;

    if (error)
        count_loss(kills, what, error->message);
    else if (!victim->heap && victim->is_crowded_out)
        count_loss(kills, what, "too many were killed at once");
    else if (!victim->heap && may_log(kills, &kills->other_lines))
        log_info(kills->log, "%s; it has no heap profile", what);
}

/* Taking one process out of a reading goes through all of it, and the loop waits meanwhile. */
static void take_heaps(struct oom_kills *kills, const struct profile *piece)
{
    AUTO(u64_map_free) struct u64_map holders = {0};
    size_t taken = 0;

    if (!kills->victims.len)
        return;
    last_heap_list_holders(piece, &holders);
    VEC_FOR_EACH(victim, &kills->victims) {
        if (!u64_map_get(&holders, victim->pid))
            continue;
        victim->is_crowded_out = ++taken > MAX_QUEUED_FILES;
        if (victim->is_crowded_out)
            continue;
        profile_free(victim->heap);
        victim->heap = last_heap_select(piece, victim->pid);
    }
}

/* The reading that has the process for the last time may be an earlier one than we asked for. */
void oom_kills_note_piece(struct oom_kills *kills, uint64_t number, const struct profile *piece,
                          const char *folder)
{
    size_t kept = 0;

    take_heaps(kills, piece);
    VEC_FOR_EACH(victim, &kills->victims) {
        if (!victim->last_piece || number < victim->last_piece) {
            kills->victims.items[kept++] = *victim;
            continue;
        }
        save(kills, victim, folder);
        profile_free(victim->heap);
    }
    kills->victims.len = kept;
}

void oom_kills_wind_down(struct oom_kills *kills, uint64_t last_piece)
{
    event_del(kills->timer);
    assign_piece(kills, kills->victims.len, last_piece);
}

size_t oom_kills_waiting(const struct oom_kills *kills)
{
    return kills->victims.len + kills->queue.len;
}

struct oom_kills_stats oom_kills_read_stats(const struct oom_kills *kills)
{
    return kills->stats;
}
