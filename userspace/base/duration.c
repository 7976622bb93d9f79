#include "base/duration.h"

#include <stdbool.h>
#include <string.h>

#include "base/clock.h"

#define NS_PER_DAY (86400 * NS_PER_SECOND)
#define MAX_NS (DURATION_MAX_DAYS * NS_PER_DAY)

/* Gives 0 for an unknown unit. */
static uint64_t unit_ns(const char *name, size_t len)
{
    static const struct {
        const char *name;
        uint64_t ns;
    } units[] = {
        {"us", 1000},
        {"ms", NS_PER_MS},
        {"s", NS_PER_SECOND},
        {"m", 60 * NS_PER_SECOND},
        {"h", 3600 * NS_PER_SECOND},
        {"d", NS_PER_DAY},
    };

    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        if (strlen(units[i].name) == len && !memcmp(units[i].name, name, len))
            return units[i].ns;
    }
    return 0;
}

/* Adds one number and its unit to `*sum_ns`, which stays above MAX_NS once it gets there. */
static bool add_term(const char **at, bool is_first, __uint128_t *sum_ns)
{
    const char *whole = *at;
    size_t whole_len = strspn(whole, "0123456789");
    const char *fraction = whole + whole_len + (whole[whole_len] == '.');
    size_t fraction_len = strspn(fraction, "0123456789");
    const char *unit = fraction + fraction_len;
    size_t unit_len = strcspn(unit, "0123456789.");
    uint64_t scale = is_first && !*unit ? NS_PER_SECOND : unit_ns(unit, unit_len);
    __uint128_t count = 0;

    if (!scale || (!whole_len && !fraction_len))
        return false;
    for (size_t i = 0; i < whole_len && count <= MAX_NS; i++)
        count = count * 10 + (unsigned)(whole[i] - '0');
    *sum_ns += count * scale;
    for (size_t i = 0; i < fraction_len; i++) {
        scale /= 10;
        *sum_ns += (__uint128_t)scale * (unsigned)(fraction[i] - '0');
    }
    *at = unit + unit_len;
    return true;
}

struct error *duration_parse(const char *text, uint64_t *out_ns)
{
    __uint128_t sum_ns = 0;
    const char *at = text;

    do {
        if (!add_term(&at, at == text, &sum_ns))
            return error_new("expected a time such as 30, 0.5, 500ms, 5m, 12h or 7d");
        if (sum_ns > MAX_NS)
            return error_new("longer than the limit of %d days", DURATION_MAX_DAYS);
    } while (*at);
    if (!sum_ns)
        return error_new("the time must be above zero");
    *out_ns = (uint64_t)sum_ns;
    return NULL;
}
