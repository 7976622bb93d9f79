/* No message here quotes a URL or a header: a misplaced secret could be any part of one. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "agent/push/push.h"
#include "base/file.h"

/* Pyroscope takes 30 labels a series. The rest are ours and its own. */
#define MAX_USER_LABELS 16
#define MAX_LABEL_NAME_BYTES 1000

static bool is_port(const char *text, const char *end)
{
    char *stop = NULL;
    long port = strtol(text, &stop, 10);

    return isdigit((unsigned char)*text) && stop == end && port >= 1 && port <= 65535;
}

static struct error *check_url(const char *url)
{
    if (strncasecmp(url, "http://", strlen("http://")) != 0 &&
        strncasecmp(url, "https://", strlen("https://")) != 0)
        return error_new("the URL must start with http:// or https://");
    for (const char *at = url; *at; at++) {
        if (*at == ' ' || iscntrl((unsigned char)*at))
            return error_new("the URL holds a space or a control character");
    }

    const char *authority = strstr(url, "://") + strlen("://");
    const char *end = authority + strcspn(authority, "/?#");
    const char *at_sign = memrchr(authority, '@', (size_t)(end - authority));
    const char *host = at_sign ? at_sign + 1 : authority;
    const char *colon = memrchr(host, ':', (size_t)(end - host));

    if (host == end || *host == ':')
        return error_new("the URL has no host");
    if (colon && end[-1] != ']' && !is_port(colon + 1, end))
        return error_new("the URL's port must be a number from 1 to 65535");
    return NULL;
}

static struct error *check_header(const struct pair *header)
{
    static const char *const ours[] = {"Content-Type", "Content-Encoding", "Content-Length",
                                       "Transfer-Encoding"};

    if (!*header->key)
        return error_new("it has no name");
    for (const char *at = header->key; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return error_new("its name holds a character that HTTP does not allow");
    }
    for (const char *at = header->value; *at; at++) {
        if (iscntrl((unsigned char)*at) && *at != '\t')
            return error_new("its value holds a line break or another control character");
    }
    for (size_t i = 0; i < ARRAY_LEN(ours); i++) {
        if (!strcasecmp(header->key, ours[i]))
            return error_new("%s is set by the protocol", ours[i]);
    }
    return NULL;
}

static struct error *check_labels(const struct pairs *labels)
{
    if (labels->len > MAX_USER_LABELS)
        return error_new("%zu labels are given; at most %d can be pushed", labels->len,
                         MAX_USER_LABELS);
    VEC_FOR_EACH(label, labels) {
        if (strlen(label->key) > MAX_LABEL_NAME_BYTES)
            return error_new("a label's name is longer than %d bytes", MAX_LABEL_NAME_BYTES);
    }
    return NULL;
}

struct error *push_config_check(const struct push_config *config)
{
    TRY(check_url(config->url));
    for (size_t i = 0; config->headers && i < config->headers->len; i++)
        TRY_CONTEXT(check_header(&config->headers->items[i]), "header %zu", i + 1);
    if (config->labels)
        TRY(check_labels(config->labels));
    if (!config->ca_file)
        return NULL;

    AUTO_FD int fd = file_open_regular(AT_FDCWD, config->ca_file);

    return fd < 0 ? error_errno(errno, "cannot read the CA file %s", config->ca_file) : NULL;
}
