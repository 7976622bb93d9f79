#include "report/amount.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

/* Each sort from its smallest unit up. */
static const struct unit {
    const char *name; /* as a profile has it */
    const char *symbol;
    double size;
    bool is_largest;
} units[] = {
    {"nanoseconds", "ns", 1, false},
    {"microseconds", "us", 1e3, false},
    {"milliseconds", "ms", 1e6, false},
    {"seconds", "s", 1e9, true},
    {"bytes", "B", 1, false},
    {"kilobytes", "KiB", 0x1p10, false},
    {"megabytes", "MiB", 0x1p20, false},
    {"gigabytes", "GiB", 0x1p30, false},
    {"terabytes", "TiB", 0x1p40, true},
};

struct amount_text amount_text(int64_t value, const char *unit)
{
    const struct unit *given = units;
    struct amount_text out;

    while (given < units + ARRAY_LEN(units) && strcmp(given->name, unit) != 0)
        given++;
    if (!value || given == units + ARRAY_LEN(units)) {
        snprintf(out.text, sizeof(out.text), "%" PRId64, value);
        return out;
    }

    double size = (double)value * given->size;
    const struct unit *shown = given;

    while (!shown->is_largest && fabs(size) >= shown[1].size)
        shown++;
    snprintf(out.text, sizeof(out.text), "%.*f %s", shown == given ? 0 : 2, size / shown->size,
             shown->symbol);
    return out;
}

struct amount_text amount_change_text(int64_t change, const char *unit)
{
    struct amount_text out;

    snprintf(out.text, sizeof(out.text), "%s%.30s", change > 0 ? "+" : "",
             amount_text(change, unit).text);
    return out;
}

int amount_widen(int width, int64_t value, const char *unit)
{
    int len = (int)strlen(amount_text(value, unit).text);

    return len > width ? len : width;
}

const char *amount_noun(int64_t value, const char *type)
{
    if (value == 1 && !strcmp(type, "samples"))
        return "sample";
    return value == 1 && !strcmp(type, "hits") ? "hit" : type;
}
