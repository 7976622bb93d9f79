#include "net/http_access.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/text.h"

#define WHITE_SPACE " \t\r\n"

static bool parse_host(const char *text, size_t len, struct http_address *out)
{
    AUTO_FREE char *host = xasprintf("%.*s", (int)len, text);

    *out = (struct http_address){0};
    if (len > 2 && host[0] == '[' && host[len - 1] == ']') {
        host[len - 1] = '\0';
        out->v6.sin6_family = AF_INET6;
        return inet_pton(AF_INET6, host + 1, &out->v6.sin6_addr) == 1;
    }
    out->v4.sin_family = AF_INET;
    return inet_pton(AF_INET, strcasecmp(host, "localhost") ? host : "127.0.0.1",
                     &out->v4.sin_addr) == 1;
}

static bool parse_port(const char *text, uint16_t *port)
{
    unsigned long number = strtoul(text, NULL, 10);

    *port = htons((uint16_t)number);
    return *text && !text[strspn(text, "0123456789")] && number <= UINT16_MAX;
}

struct error *http_address_parse(const char *text, struct http_address *out)
{
    const char *colon = strrchr(text, ':');
    uint16_t port;

    *out = (struct http_address){.v6.sin6_family = AF_INET6, .omits_host = true};
    if (!colon || !parse_port(colon + 1, &port) ||
        (colon != text && !parse_host(text, (size_t)(colon - text), out)))
        return error_new("\"%s\" is not ADDR:PORT, such as 127.0.0.1:7071 or [::1]:7071", text);
    if (out->any.sa_family == AF_INET6)
        out->v6.sin6_port = port;
    else
        out->v4.sin_port = port;
    return NULL;
}

bool http_address_is_loopback(const struct http_address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;

    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

char *http_address_text(const struct http_address *address)
{
    char host[INET6_ADDRSTRLEN] = "";

    if (address->any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
        return xasprintf("%s:%u", host, ntohs(address->v4.sin_port));
    }
    inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
    return xasprintf("[%s]:%u", host, ntohs(address->v6.sin6_port));
}

struct error *http_address_check_exposure(const struct http_address *address,
                                          bool has_token_or_waiver)
{
    if (has_token_or_waiver || http_address_is_loopback(address))
        return NULL;

    AUTO_FREE char *name = http_address_text(address);

    return error_new("--listen %s is open to other hosts: add --token-file FILE, or --no-token",
                     name);
}

/* Any port will do: a tunnel has its own. */
bool http_host_is_loopback(const char *host)
{
    const char *colon = strrchr(host, ':');
    struct http_address address;
    uint16_t port;
    size_t len = colon && parse_port(colon + 1, &port) ? (size_t)(colon - host) : strlen(host);

    return parse_host(host, len, &address) && http_address_is_loopback(&address);
}

struct error *http_token_read(const char *path, char **out)
{
    AUTO_BYTES struct bytes content = {0};
    AUTO_FD int fd = file_open_regular(AT_FDCWD, path);

    if (fd < 0)
        return error_errno(errno, "token file %s", path);
    TRY_CONTEXT(fd_read_all(fd, HTTP_TOKEN_MAX_BYTES, &content), "token file %s", path);

    const char *start = (const char *)content.items;
    const char *end = start + content.len;

    if (text_starts_with(start, BYTE_ORDER_MARK))
        start += strlen(BYTE_ORDER_MARK);
    start += strspn(start, WHITE_SPACE);
    while (end > start && end[-1] && strchr(WHITE_SPACE, end[-1]))
        end--;
    if (start == end)
        return error_new("token file %s is empty", path);
    for (const char *at = start; at < end; at++) {
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~')
            return error_new("token file %s must hold one word of printable ASCII", path);
    }
    *out = xasprintf("%.*s", (int)(end - start), start);
    return NULL;
}

static bool equals_in_constant_time(const char *token, const uint8_t *guess, size_t guess_len)
{
    size_t len = strlen(token);
    volatile size_t difference = len ^ guess_len;

    for (size_t i = 0; len && i < guess_len; i++)
        difference |= (uint8_t)token[i % len] ^ guess[i];
    return !difference;
}

static bool decode_base64(const char *text, struct bytes *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    unsigned bit_count = 0;

    for (; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);

        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            VEC_PUSH(out, (uint8_t)(bits >> bit_count));
        }
    }
    return !text[strspn(text, "=")];
}

static const char *after_scheme(const char *authorization, const char *scheme)
{
    size_t len = strlen(scheme);

    if (!authorization || strncasecmp(authorization, scheme, len) != 0 || authorization[len] != ' ')
        return NULL;
    return authorization + len + strspn(authorization + len, " ");
}

bool http_token_matches(const char *token, const char *authorization)
{
    const char *bearer = after_scheme(authorization, "Bearer");
    const char *basic = after_scheme(authorization, "Basic");
    AUTO_BYTES struct bytes login = {0};

    if (bearer)
        return equals_in_constant_time(token, (const uint8_t *)bearer, strlen(bearer));
    if (!basic || !decode_base64(basic, &login) || !login.len)
        return false;

    const uint8_t *colon = memchr(login.items, ':', login.len);

    return colon &&
           equals_in_constant_time(token, colon + 1, login.len - (size_t)(colon + 1 - login.items));
}
