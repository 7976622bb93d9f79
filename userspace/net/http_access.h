/* Where an HTTP server listens, and whom it lets in. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

#define HTTP_TOKEN_MAX_BYTES 4096

struct http_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    bool omits_host; /* ":PORT", which is IPv6 and IPv4, or IPv4 on a host that has only that */
};

/* Takes "127.0.0.1:PORT", "[::1]:PORT", "localhost:PORT" or ":PORT". It looks no name up. */
MUST_USE struct error *http_address_parse(const char *text, struct http_address *out);

bool http_address_is_loopback(const struct http_address *address);

/* Refuses an address beyond loopback, unless there is a token or the user waived it. */
MUST_USE struct error *http_address_check_exposure(const struct http_address *address,
                                                   bool has_token_or_waiver);

/* The caller frees. */
char *http_address_text(const struct http_address *address);

/* Whether a Host header names this machine in a way that no DNS record can fake. */
bool http_host_is_loopback(const char *host);

/* The caller frees `*out`. No error quotes the file's content. */
MUST_USE struct error *http_token_read(const char *path, char **out);

/* Whether an Authorization header, or NULL, holds `token` as its Bearer token or Basic password.
 * The time taken does not depend on how much of it is right. */
bool http_token_matches(const char *token, const char *authorization);
