#include "base/time_text.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/duration.h"

#define SECOND_NS ((int64_t)NS_PER_SECOND)
#define MAX_SECONDS (INT64_MAX / SECOND_NS - 1)
#define DAY_NS (86400 * SECOND_NS)
#define UNIX_TIME_MIN_DIGITS 9 /* fewer are more likely a time of day that lacks its colon */
#define DIGITS "0123456789"

static struct error *not_a_time(void)
{
    return error_new("expected a time such as now, -15m, 03:12, '2026-03-01 03:12', "
                     "2026-03-01T03:12:00Z or Unix seconds");
}

static bool skip(const char **at, const char *any_of)
{
    if (!**at || !strchr(any_of, **at))
        return false;
    ++*at;
    return true;
}

static bool read_number(const char **at, size_t min_digits, size_t max_digits, int max, int *out)
{
    size_t digits = 0;

    for (*out = 0; digits < max_digits && isdigit((unsigned char)**at); digits++)
        *out = *out * 10 + (*(*at)++ - '0');
    return digits >= min_digits && *out <= max;
}

static int64_t read_fraction_ns(const char **at)
{
    int64_t ns = 0;

    if (**at != '.' || !isdigit((unsigned char)(*at)[1]))
        return 0;
    ++*at;
    for (int64_t unit = SECOND_NS / 10; isdigit((unsigned char)**at); unit /= 10)
        ns += unit * (*(*at)++ - '0');
    return ns;
}

static bool read_date(const char **at, struct tm *out)
{
    if (!read_number(at, 4, 4, 9999, &out->tm_year) || !skip(at, "-") ||
        !read_number(at, 2, 2, 12, &out->tm_mon) || !skip(at, "-") ||
        !read_number(at, 2, 2, 31, &out->tm_mday))
        return false;
    out->tm_year -= 1900;
    out->tm_mon--;

    struct tm normal = *out;

    timegm(&normal);
    return normal.tm_mon == out->tm_mon && normal.tm_mday == out->tm_mday;
}

static bool read_clock(const char **at, struct tm *out, int64_t *fraction_ns)
{
    out->tm_sec = 0;
    if (!read_number(at, 1, 2, 23, &out->tm_hour) || !skip(at, ":") ||
        !read_number(at, 2, 2, 59, &out->tm_min))
        return false;
    if (!skip(at, ":"))
        return true;
    if (!read_number(at, 2, 2, 60, &out->tm_sec))
        return false;
    *fraction_ns = read_fraction_ns(at);
    return true;
}

/* A space counts as a plus, which is what a URL's query makes of one. */
static bool read_zone(const char **at, int *east_seconds)
{
    int sign = **at == '-' ? -1 : 1;
    int hours, minutes;

    *east_seconds = 0;
    if (skip(at, "Zz"))
        return true;
    if (!skip(at, "+- ") || !read_number(at, 2, 2, 23, &hours))
        return false;
    skip(at, ":");
    if (!read_number(at, 2, 2, 59, &minutes))
        return false;
    *east_seconds = sign * (hours * 3600 + minutes * 60);
    return true;
}

static time_t from_local(struct tm parts)
{
    parts.tm_isdst = -1;
    return mktime(&parts);
}

static bool is_time_of_day(const char *text)
{
    return text[strspn(text, DIGITS)] == ':';
}

static bool read_seconds(const char *at, time_t now, int64_t *seconds, int64_t *fraction_ns)
{
    size_t digits = strspn(at, DIGITS);
    struct tm parts = {0};
    int east_seconds;

    if (is_time_of_day(at)) {
        tzset();
        if (!localtime_r(&now, &parts) || !read_clock(&at, &parts, fraction_ns))
            return false;
        parts.tm_mday -= from_local(parts) > now;
        *seconds = from_local(parts);
    } else if (at[digits] == '-') {
        if (!read_date(&at, &parts) || (skip(&at, "Tt ") && !read_clock(&at, &parts, fraction_ns)))
            return false;
        if (!*at)
            *seconds = from_local(parts);
        else if (read_zone(&at, &east_seconds))
            *seconds = timegm(&parts) - east_seconds;
        else
            return false;
    } else {
        *seconds = strtoll(at, NULL, 10);
        if (*seconds && digits < UNIX_TIME_MIN_DIGITS)
            return false;
        at += digits;
        *fraction_ns = read_fraction_ns(&at);
    }
    return digits && !*at;
}

struct error *time_text_parse(const char *text, int64_t now_unix_ns, int64_t *unix_ns)
{
    const char *relative = strncmp(text, "now", 3) ? text : text + 3;
    int64_t seconds = 0, fraction_ns = 0;
    uint64_t ago_ns = 0;

    if (*relative == '-' || !strcmp(text, "now")) {
        if (*relative)
            TRY(duration_parse(relative + 1, &ago_ns));
        *unix_ns = now_unix_ns - (int64_t)ago_ns;
        return NULL;
    }
    if (!read_seconds(text, now_unix_ns / SECOND_NS, &seconds, &fraction_ns))
        return not_a_time();
    if (seconds < -MAX_SECONDS || seconds > MAX_SECONDS)
        return error_new("the time is outside the years 1678 to 2261");
    *unix_ns = seconds * SECOND_NS + fraction_ns;
    return NULL;
}

int64_t time_text_range_end(const char *to_text, int64_t from_unix_ns, int64_t to_unix_ns)
{
    return to_text && is_time_of_day(to_text) && to_unix_ns < from_unix_ns ? to_unix_ns + DAY_NS
                                                                           : to_unix_ns;
}

char *time_text_format(int64_t unix_ns)
{
    time_t seconds = unix_ns / SECOND_NS;
    struct tm parts = {0};
    char text[32];

    tzset();
    localtime_r(&seconds, &parts);
    strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", &parts);
    if (!parts.tm_gmtoff)
        return xasprintf("%sZ", text);

    long minutes = labs(parts.tm_gmtoff) / 60;

    return xasprintf("%s%c%02ld:%02ld", text, parts.tm_gmtoff < 0 ? '-' : '+', minutes / 60,
                     minutes % 60);
}
