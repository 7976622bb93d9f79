/* Sampling as one gapless run of profiles, the pieces, across any number of sessions. */
#pragma once

#include "agent/settings.h"
#include "session/stats.h"

/* With this many waiting for names, a cut is put off: the open piece grows, and nothing is lost. */
#define PIECES_MAX_WAITING 16

struct event_base;
struct pieces;

struct piece {
    uint64_t number; /* from 1 */
    bool ends_interval;
    bool is_regular_reading;
    struct profile *profile;
};

struct pieces_handlers {
    /* Gets every piece, in order, and owns its profile. */
    void (*on_piece)(void *context, struct piece piece);

    /* May run within a cut. */
    void (*on_oom_kill)(void *context, uint32_t pid, const char *comm);
    void *context;
};

struct pieces *pieces_new(struct event_base *loop, const struct notice_sink *notices,
                          const struct pieces_handlers *handlers);
void pieces_free(struct pieces *pieces);

/* Opens a paused session, and holds `settings`. What is sampling now goes on. */
MUST_USE struct error *pieces_prepare(struct pieces *pieces, struct agent_settings *settings);

/* Frees the prepared session, if there is one. */
void pieces_abandon(struct pieces *pieces);

/* The prepared session, if there is one, takes over. That ends an interval. */
void pieces_switch(struct pieces *pieces);

/* Closes the open piece as soon as it may, and returns its number. */
uint64_t pieces_cut(struct pieces *pieces, bool ends_interval);

/* The open piece will end with a reading of the heaps, as the last one of each session does.
 * `is_regular` only passes to the piece. */
void pieces_want_reading(struct pieces *pieces, bool is_regular);

/* Closes the last piece, and returns its number. */
uint64_t pieces_stop(struct pieces *pieces);

size_t pieces_waiting(const struct pieces *pieces);

/* Of all sessions together. */
void pieces_read_stats(struct pieces *pieces, struct session_stats *out);
