/* What differs between the push protocols: the request, and what a reply means. */
#pragma once

#include "agent/push/push.h"
#include "agent/push/push_request.h"
#include "net/http_client.h"

struct push_rules {
    const char *name;
    const char *path;
    const char *content_type;
    const char *content_encoding; /* or NULL */
    bool resends_unanswered;      /* after a hang-up or a gateway's timeout */
    struct error *(*encode)(const struct push_request *request, struct bytes *body);

    /* Optional. Reads a 2xx reply; sets `*message`, which the caller frees, if it has one. */
    bool (*is_rejected)(struct span reply, char **message);
};

enum push_verdict {
    PUSH_ACCEPTED,
    PUSH_TRY_AGAIN,
    PUSH_TOO_LARGE,
    PUSH_REFUSED,
    PUSH_UNCONFIRMED, /* it may have been stored */
};

const struct push_rules *push_rules_of(enum push_protocol protocol);
bool push_reply_is_rate_limit(const struct http_reply *reply);
enum push_verdict push_rules_judge(const struct push_rules *rules, const struct http_reply *reply);

/* `url` has been checked. Caller frees. */
char *push_rules_endpoint(const struct push_rules *rules, const char *url);
