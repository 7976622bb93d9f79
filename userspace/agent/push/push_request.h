/* Cuts a profile into requests that a rate limit takes or refuses whole, so that sending one again
 * cannot count part of it twice. Pyroscope's limit judges each profile alone, so a request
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
#define PUSH_PART_LABEL "heap_part"

/* A wait that doubles with each failure. */
struct push_hold {
    uint64_t backoff_ns; /* 0 before the first */
    uint64_t until_ns;
};

struct push_request {
    TAILQ_ENTRY(push_request) link;
    enum push_protocol protocol;
    char *service;
    char *measure;      /* its default sample type */
    int64_t spread_ns;  /* the starts of its halves may lie this far after its own */
    size_t plain_bytes; /* of its first part, before compression */
    size_t part_count;  /* OTLP sends each sample type by itself, one after the other */
    size_t parts_sent;
    unsigned refusals;        /* replies that said to try again */
    unsigned overtaken;       /* refusals that came after another request was accepted */
    uint64_t accepted_before; /* `sent_requests` at the latest refusal */
    struct push_hold hold;
    uint64_t samples;

    /* Its samples are needed for a later part, or to be halved. They are in `profile` until the
     * request is packed, and then in `pprof`. One for Pyroscope is packed from the start. */
    struct profile *profile;
    struct bytes otlp;  /* part 0, gzipped, or empty */
    struct bytes pprof; /* gzipped */
    VEC(int64_t) taken; /* see profile_taken; by stack, beside `pprof` */
};

TAILQ_HEAD(push_requests, push_request);

/* Appends to `out`. */
MUST_USE struct error *push_requests_cut(const struct profile *profile, enum push_protocol protocol,
                                         struct push_requests *out);

/* Appends two or more smaller requests to `out`. Fails for a request with only one stack. */
MUST_USE struct error *push_request_halve(const struct push_request *request,
                                          struct push_requests *out);

/* Makes it several times smaller, and costlier to send over OTLP. */
MUST_USE struct error *push_request_pack(struct push_request *request);

/* For a packed request. `profile` is new. */
MUST_USE struct error *push_request_unpack(const struct push_request *request,
                                           struct profile *profile);

/* The part that is next to send, gzipped. */
MUST_USE struct error *push_request_write_otlp(const struct push_request *request,
                                               struct bytes *out);

size_t push_request_memory_bytes(const struct push_request *request);
void push_request_free(struct push_request *request);
void push_requests_free(struct push_requests *requests);
