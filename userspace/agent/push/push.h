/* Sends each interval to one receiver, through a bounded queue that outlives an outage. */
#pragma once

#include <stdint.h>

#include "base/notice.h"
#include "base/pairs.h"
#include "profile/profile.h"

#define PUSH_QUEUE_BYTES (8 * MIB)

struct event_base;
struct pusher;

enum push_protocol {
    PUSH_PYROSCOPE,
    PUSH_OTLP,
    PUSH_PROTOCOL_COUNT,
};

struct push_config {
    const char *url;
    const struct pairs *headers;
    const struct pairs *labels; /* the user's own, which every sample has too */
    const char *ca_file;        /* NULL for the system's */
};

struct push_stats {
    uint64_t queued_requests;
    uint64_t queued_bytes;
    uint64_t queued_samples;
    uint64_t sent_requests;
    uint64_t sent_samples;
    uint64_t retries;
    uint64_t dropped_samples_queue_full;
    uint64_t dropped_samples_refused; /* also too old, or sent and never confirmed */
};

/* "pyroscope" or "otlp". */
const char *push_protocol_name(enum push_protocol protocol);

/* Says what is wrong with a URL or a header, without quoting a secret. */
MUST_USE struct error *push_config_check(const struct push_config *config);

/* `config` is copied. `notices` must outlive the pusher. */
MUST_USE struct error *pusher_new(struct event_base *loop, enum push_protocol protocol,
                                  const struct push_config *config,
                                  const struct notice_sink *notices, struct pusher **out);
void pusher_free(struct pusher *pusher);

/* Takes a checked config, and keeps the queue. */
void pusher_configure(struct pusher *pusher, const struct push_config *config);

void pusher_add(struct pusher *pusher, const struct profile *profile);

struct push_stats pusher_read_stats(const struct pusher *pusher);
