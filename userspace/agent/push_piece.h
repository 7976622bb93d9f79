/* Cuts a profile into pieces that a receiver takes or refuses whole, so that sending one again
 * cannot count part of it twice. A piece holds one service, within Pyroscope's default limits. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "profile/profile.h"

#define PUSH_MAX_STACKS 16000
#define PUSH_MAX_PLAIN_BYTES (4 * MIB)
#define PUSH_MAX_FRAMES 1000
#define PUSH_MAX_LABEL_VALUE_BYTES 2048
#define PUSH_SERVICE_LABEL "service_name"

struct push_piece {
    TAILQ_ENTRY(push_piece) link;
    char *service;
    char *measure; /* its default sample type */
    int64_t time_ns;
    uint64_t samples;
    int64_t *taken; /* see profile_taken; by stack, or NULL */
    size_t taken_count;
    size_t len;
    uint8_t pprof[]; /* gzipped */
};

TAILQ_HEAD(push_pieces, push_piece);

/* Appends to `out`. With `plain_names`, label names keep only letters, digits and '_'. */
MUST_USE struct error *push_pieces_cut(const struct profile *profile, bool plain_names,
                                       struct push_pieces *out);

/* Appends two or more smaller pieces to `out`. Fails for a piece with only one stack. */
MUST_USE struct error *push_piece_halve(const struct push_piece *piece, struct push_pieces *out);

/* `profile` is new. */
MUST_USE struct error *push_piece_read(const struct push_piece *piece, struct profile *profile);

size_t push_piece_memory_bytes(const struct push_piece *piece);
void push_piece_free(struct push_piece *piece);
void push_pieces_free(struct push_pieces *pieces);
