#include "agent/pieces.h"

#include <stdlib.h>
#include <string.h>

#include "session/session.h"

/* Each holds its BPF maps and its workers. */
#define MAX_STOPPED_SOURCES 4

/* It is freed once it has stopped and has handed over its last profile. */
struct source {
    struct pieces *pieces;
    struct agent_settings *settings;
    struct session_config config;
    struct session *session;
    size_t profiles_owed;
};

struct closed_piece {
    struct piece piece;
    const struct source *source; /* NULL once the profile is in */
};

struct pieces {
    struct event_base *loop;
    const struct notice_sink *notices;
    struct pieces_handlers handlers;

    struct source *prepared;
    struct source *current;
    VEC(struct source *) stopped;
    struct session_stats past; /* of the sources that are freed */

    VEC(struct closed_piece) closed;
    uint64_t last_number;
    bool owes_cut;
    bool owes_interval_end;
    bool owes_reading;
    bool owes_regular_reading;
};

struct pieces *pieces_new(struct event_base *loop, const struct notice_sink *notices,
                          const struct pieces_handlers *handlers)
{
    struct pieces *pieces = xcalloc(1, sizeof(*pieces));

    *pieces = (struct pieces){.loop = loop, .notices = notices, .handlers = *handlers};
    return pieces;
}

static void source_free(struct source *source)
{
    if (!source)
        return;
    session_free(source->session);
    agent_settings_release(&source->settings);
    free(source);
}

void pieces_free(struct pieces *pieces)
{
    if (!pieces)
        return;
    source_free(pieces->prepared);
    source_free(pieces->current);
    VEC_FOR_EACH(source, &pieces->stopped)
        source_free(*source);
    VEC_FOR_EACH(closed, &pieces->closed)
        profile_free(closed->piece.profile);
    VEC_FREE(&pieces->stopped);
    VEC_FREE(&pieces->closed);
    free(pieces);
}

/* The fields are counters of 64 bits, except for those that are set at the end. */
static void add_stats(struct session_stats *total, struct source *source)
{
    uint64_t sums[sizeof(*total) / sizeof(uint64_t)], terms[ARRAY_LEN(sums)];
    uint64_t first_sample_ns = total->first_sample_ns;
    uint32_t runtimes_met = total->runtimes_met;
    struct session_stats stats;

    session_read_stats(source->session, &stats);
    memcpy(sums, total, sizeof(sums));
    memcpy(terms, &stats, sizeof(terms));
    for (size_t i = 0; i < ARRAY_LEN(sums); i++)
        sums[i] += terms[i];
    memcpy(total, sums, sizeof(sums));
    total->cpus = stats.cpus;
    total->bpf_map_bytes = stats.bpf_map_bytes;
    total->runtimes_met = runtimes_met | stats.runtimes_met;
    total->heap.live_blocks = stats.heap.live_blocks;
    total->heap.max_blocks = stats.heap.max_blocks;
    total->heap_lost_bytes = stats.heap_lost_bytes;
    total->first_sample_ns = first_sample_ns ? first_sample_ns : stats.first_sample_ns;
}

void pieces_read_stats(struct pieces *pieces, struct session_stats *out)
{
    *out = pieces->past;
    VEC_FOR_EACH(source, &pieces->stopped)
        add_stats(out, *source);
    if (pieces->current)
        add_stats(out, pieces->current);
}

static void retire(struct pieces *pieces, struct source *source)
{
    size_t kept = 0;

    VEC_FOR_EACH(other, &pieces->stopped) {
        if (*other != source)
            pieces->stopped.items[kept++] = *other;
    }
    pieces->stopped.len = kept;
    add_stats(&pieces->past, source);
    source_free(source);
}

/* A new session may name its first profile before the old one has named its last. */
static void on_profile(void *context, struct profile *profile)
{
    struct source *source = context;
    struct pieces *pieces = source->pieces;
    struct closed_piece *closed = pieces->closed.items;

    while (closed->source != source)
        closed++;
    closed->source = NULL;
    closed->piece.profile = profile;
    if (!--source->profiles_owed && source != pieces->current)
        retire(pieces, source);

    while (pieces->closed.len && !pieces->closed.items[0].source) {
        struct closed_piece *first = pieces->closed.items;
        struct piece piece = first->piece;

        memmove(first, first + 1, --pieces->closed.len * sizeof(*first));
        pieces->handlers.on_piece(pieces->handlers.context, piece);
    }
    if (pieces->owes_cut)
        pieces_cut(pieces, false);
}

static void on_oom_kill(void *context, uint32_t pid, const char *comm)
{
    const struct pieces_handlers *handlers = &((struct source *)context)->pieces->handlers;

    handlers->on_oom_kill(handlers->context, pid, comm);
}

struct error *pieces_prepare(struct pieces *pieces, struct agent_settings *settings)
{
    if (pieces->stopped.len >= MAX_STOPPED_SOURCES)
        return error_new("the samplers of %d earlier reloads still wait for names: try again later",
                         MAX_STOPPED_SOURCES);

    struct source *source = xcalloc(1, sizeof(*source));

    source->pieces = pieces;
    source->settings = agent_settings_hold(settings);
    source->config = (struct session_config){
        .capture = *settings->capture,
        .debug = *settings->debug,
        .notices = *pieces->notices,
        .is_continuous = true,
        .insists_on_dwarf = settings->reads_dwarf,
        .on_profile = on_profile,
        .on_oom_kill = on_oom_kill,
        .context = source,
    };

    struct error *error = session_open(pieces->loop, &source->config, &source->session);

    if (error) {
        source_free(source);
        return error;
    }
    session_await_runtimes(source->session, NULL);
    pieces->prepared = source;
    return NULL;
}

void pieces_abandon(struct pieces *pieces)
{
    source_free(TAKE(pieces->prepared));
}

static void note_closed(struct pieces *pieces, bool ends_interval)
{
    struct piece piece = {.number = ++pieces->last_number,
                          .ends_interval = ends_interval,
                          .is_regular_reading = pieces->owes_regular_reading};

    VEC_PUSH(&pieces->closed, (struct closed_piece){piece, pieces->current});
    pieces->current->profiles_owed++;
    pieces->owes_cut = pieces->owes_interval_end = false;
    pieces->owes_reading = pieces->owes_regular_reading = false;
}

void pieces_want_reading(struct pieces *pieces, bool is_regular)
{
    pieces->owes_regular_reading |= is_regular;
    pieces->owes_reading = true;
}

uint64_t pieces_stop(struct pieces *pieces)
{
    if (!pieces->current)
        return pieces->last_number;
    note_closed(pieces, true);
    session_stop(pieces->current->session);
    VEC_PUSH(&pieces->stopped, TAKE(pieces->current));
    return pieces->last_number;
}

void pieces_switch(struct pieces *pieces)
{
    if (!pieces->prepared)
        return;
    /* Stopping drains, which takes time, so the new session starts before that. */
    if (pieces->current)
        session_pause(pieces->current->session);
    session_resume(pieces->prepared->session);
    pieces_stop(pieces);
    pieces->current = TAKE(pieces->prepared);
}

uint64_t pieces_cut(struct pieces *pieces, bool ends_interval)
{
    if (!pieces->current)
        return pieces->last_number;
    pieces->owes_cut = true;
    pieces->owes_interval_end |= ends_interval;
    if (pieces->closed.len >= PIECES_MAX_WAITING) {
        notice(pieces->notices, NOTICE_WARNING,
               "%d profiles are waiting for names, so the open one runs longer",
               PIECES_MAX_WAITING);
        return pieces->last_number + 1;
    }

    bool reads_heaps = pieces->owes_reading;

    note_closed(pieces, pieces->owes_interval_end);
    if (reads_heaps)
        session_cut_with_heap(pieces->current->session);
    else
        session_cut(pieces->current->session);
    return pieces->last_number;
}

size_t pieces_waiting(const struct pieces *pieces)
{
    return pieces->closed.len;
}
