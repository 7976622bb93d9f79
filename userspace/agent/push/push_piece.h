/* Cuts a profile into pieces that a rate limit takes or refuses whole, so that sending one again
 * cannot count part of it twice. Pyroscope's judges each profile of a request alone, so a piece
 * holds one service, and for OTLP one resource. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "agent/push/push.h"

#define PUSH_MAX_STACKS 16000
/* A quarter of Pyroscope's default burst, which all agents of a tenant share. */
#define PUSH_MAX_PLAIN_BYTES (512 * KIB)
#define PUSH_MAX_FRAMES 1000
#define PUSH_MAX_LABEL_VALUE_BYTES 2048
#define PUSH_SERVICE_LABEL "service_name"

/* A wait that doubles with each failure. */
struct push_hold {
    uint64_t backoff_ns; /* 0 before the first */
    uint64_t until_ns;
};

struct push_piece {
    TAILQ_ENTRY(push_piece) link;
    enum push_protocol protocol;
    char *service;
    char *measure;     /* its default sample type */
    int64_t spread_ns; /* the starts of its halves may lie this far after its own */
    size_t plain_bytes;
    size_t part_count; /* its requests, which go one after the other */
    size_t parts_sent;
    unsigned refusals;        /* replies that said to try again */
    unsigned overtaken;       /* those of them that came after another request was accepted */
    uint64_t accepted_before; /* the receiver's count of requests, at the last of them */
    struct push_hold hold;
    uint64_t samples;
    int64_t *taken; /* see profile_taken; by stack, or NULL */
    size_t taken_count;
    size_t len;
    uint8_t pprof[]; /* gzipped */
};

TAILQ_HEAD(push_pieces, push_piece);

/* Appends to `out`. */
MUST_USE struct error *push_pieces_cut(const struct profile *profile, enum push_protocol protocol,
                                       struct push_pieces *out);

/* Appends two or more smaller pieces to `out`. Fails for a piece with only one stack. */
MUST_USE struct error *push_piece_halve(const struct push_piece *piece, struct push_pieces *out);

/* `profile` is new. */
MUST_USE struct error *push_piece_read(const struct push_piece *piece, struct profile *profile);

size_t push_piece_memory_bytes(const struct push_piece *piece);
void push_piece_free(struct push_piece *piece);
void push_pieces_free(struct push_pieces *pieces);
