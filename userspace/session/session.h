/* The pipeline from samples to named profiles, driven by the caller's event loop. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/notice.h"
#include "capture/config.h"
#include "profile/profile.h"
#include "session/stats.h"
#include "symbolize/symbolizer.h"

struct backend_ops;
struct event_base;
struct measures;
struct session;

struct session_config {
    struct capture_config capture;
    const struct backend_ops *backend; /* NULL to sample this machine */
    void *backend_argument;
    const struct measures *measures; /* NULL for those that `capture` implies */
    struct debug_search debug;
    struct notice_sink notices;
    bool is_continuous;    /* it runs for ever, so steady cost counts for more than promptness */
    bool insists_on_dwarf; /* a continuous session otherwise leaves lines to `symbolize` */

    /* Gets each closed profile, named and in order, and owns it. Runs from the loop. */
    void (*on_profile)(void *context, struct profile *profile);

    /* Hears of each target that is killed for lack of memory, while heaps are profiled. The next
     * reading has what it held then. It may run within a cut, and may be NULL. */
    void (*on_oom_kill)(void *context, uint32_t pid, const char *comm);

    void *context;
};

/* Loads everything, but stays paused. `config` must outlive the session. */
MUST_USE struct error *session_open(struct event_base *loop, const struct session_config *config,
                                    struct session **out);

/* Drops profiles that were not handed over yet. */
void session_free(struct session *session);

/* Adds a process and its future descendants to a target that has `follows_command`. */
void session_follow(struct session *session, uint32_t pid);

/* Gets ready for the language runtimes of the target's processes, and for the one that a command
 * hints at, so that the first samples have their frames. `argv` may be NULL. */
void session_await_runtimes(struct session *session, char *const *argv);

void session_resume(struct session *session);
void session_pause(struct session *session);

/* Closes the open profile and starts the next, with no gap. Each call leads to one `on_profile`. */
void session_cut(struct session *session);

/* As session_cut, and the profile has a reading of the heap: what is in use now, and what was
 * allocated since the last reading. Where the heap is not `is_continuous`, every cut has one. A
 * process that was killed for lack of memory counts in the next reading with what it held. */
void session_cut_with_heap(struct session *session);

/* Stops for good, and closes the open profile. It too leads to one `on_profile`. */
void session_stop(struct session *session);

/* Whether samples wait for unwind tables. There is room for only so many, so whoever can hold
 * back more should run the loop until none does. */
bool session_has_waiting_samples(const struct session *session);

void session_read_stats(struct session *session, struct session_stats *out);
