/* The agent's HTTP routes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/status.h"
#include "base/notice.h"
#include "profile/profile.h"

struct event_base;
struct server;

/* All are copied. */
struct server_config {
    const char *listen;       /* ADDR:PORT */
    const char *token_file;   /* or NULL */
    bool waives_token;        /* without one, anyone is served */
    const char *store_folder; /* or NULL */
};

/* Sampling is a gapless run of pieces, numbered from 1. */
struct server_hooks {
    /* Closes the open piece now, and returns its number. Where the agent keeps the heap stream,
     * `reads_heaps` gives that piece a reading. */
    uint64_t (*cut)(void *context, bool reads_heaps);
    void (*read_status)(void *context, struct agent_status *out);
    void *context;
};

/* Finds wrong usage: a malformed address, or one beyond loopback with no token and no waiver. */
MUST_USE struct error *server_config_check(const struct server_config *config);

/* `notices` must outlive the server. */
MUST_USE struct error *server_open(struct event_base *loop, const struct server_config *config,
                                   const struct server_hooks *hooks,
                                   const struct notice_sink *notices, struct server **out);
void server_free(struct server *server);

/* Takes all but a new `listen`, and reads the token again. A failure changes nothing. */
MUST_USE struct error *server_configure(struct server *server, const struct server_config *config);

/* Gets every piece, named and labelled, in order. `piece` is borrowed. */
void server_note_piece(struct server *server, uint64_t number, const struct profile *piece);

/* Sampling is about to stop: open requests get what they have. */
void server_wind_down(struct server *server);

size_t server_open_requests(const struct server *server);
