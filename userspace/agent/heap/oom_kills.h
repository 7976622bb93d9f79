/* Saves the last heap profile of each process that is killed for lack of memory, and logs where.
 *
 * The session keeps such a process for one more reading of the heaps. This module asks for that
 * reading, takes the process's samples out of it, and has a helper write them. */
#pragma once

#include "agent/log.h"
#include "profile/profile.h"

struct event_base;
struct oom_kills;

struct oom_kills_hooks {
    /* Closes the open piece with a reading of the heaps, and returns its number. */
    uint64_t (*read_heaps)(void *context);
    void *context;
};

struct oom_kills_stats {
    uint64_t kills;
    uint64_t files_written;
    uint64_t files_lost;
};

/* `log` must outlive the result. */
struct oom_kills *oom_kills_new(struct event_base *loop, struct log *log,
                                const struct oom_kills_hooks *hooks);

/* Logs the profiles that were never written. */
void oom_kills_free(struct oom_kills *kills);

void oom_kills_note(struct oom_kills *kills, uint32_t pid, const char *comm);

/* Gets every piece, named and labelled, in order. Files go to `folder`. */
void oom_kills_note_piece(struct oom_kills *kills, uint64_t number, const struct profile *piece,
                          const char *folder);

/* Sampling has stopped, and this piece is the last. */
void oom_kills_wind_down(struct oom_kills *kills, uint64_t last_piece);

/* The profiles that have yet to be read or written. */
size_t oom_kills_waiting(const struct oom_kills *kills);

struct oom_kills_stats oom_kills_read_stats(const struct oom_kills *kills);
