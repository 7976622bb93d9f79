#include "symbolize/source_map/url.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-."

bool url_is_absolute(const char *url)
{
    size_t len = strspn(url, SCHEME_CHARACTERS);

    return (len && url[len] == ':') || text_starts_with(url, "//");
}

char *url_join_paths(const char *base, const char *path)
{
    const char *slash = *path == '/' ? NULL : strrchr(base, '/');
    char *joined = xasprintf("%.*s%s", slash ? (int)(slash + 1 - base) : 0, base, path);
    char *end = joined;

    if (*joined != '/')
        return joined;
    for (const char *part = joined; *(part += strspn(part, "/"));) {
        size_t len = strcspn(part, "/");

        if (len == 2 && text_starts_with(part, "..")) {
            end = memrchr(joined, '/', (size_t)(end - joined)) ?: joined;
        } else if (len != 1 || *part != '.') {
            *end++ = '/';
            end = (char *)memmove(end, part, len) + len;
        }
        part += len;
    }
    *end = '\0';
    return joined;
}

static void percent_decode(const char *text, size_t len, struct bytes *out)
{
    for (size_t at = 0; at < len; at++) {
        uint8_t byte = (uint8_t)text[at];

        if (byte == '%' && isxdigit((uint8_t)text[at + 1]) && isxdigit((uint8_t)text[at + 2])) {
            byte = (uint8_t)strtoul((char[]){text[at + 1], text[at + 2], 0}, NULL, 16);
            at += 2;
        }
        VEC_PUSH(out, byte);
    }
}

char *url_to_path(const char *base, const char *url)
{
    AUTO_BYTES struct bytes path = {0};

    if (text_starts_with(url, "file:///"))
        url += strlen("file://");
    if (url_is_absolute(url) || (*url != '/' && *base != '/'))
        return NULL;
    percent_decode(url, strcspn(url, "?#"), &path);
    VEC_PUSH(&path, 0);
    return url_join_paths(base, (const char *)path.items);
}

int url_base64_digit(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

bool url_read_data(const char *url, struct bytes *out)
{
    const char *comma = text_starts_with(url, "data:") ? strchr(url, ',') : NULL;
    uint32_t bits = 0;
    uint32_t bit_count = 0;

    if (!comma)
        return false;
    if (!memmem(url, (size_t)(comma + 1 - url), ";base64,", strlen(";base64,"))) {
        percent_decode(comma + 1, strlen(comma + 1), out);
        return true;
    }
    for (int digit; (digit = url_base64_digit(*++comma)) >= 0;) {
        bits = (bits & 0xff) << 6 | (uint32_t)digit;
        bit_count += 6;
        if (bit_count >= 8)
            VEC_PUSH(out, (uint8_t)(bits >> (bit_count -= 8)));
    }
    return true;
}
