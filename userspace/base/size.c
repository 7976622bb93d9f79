#include "base/size.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

/* Returns 0 for what is no unit. */
static double unit_bytes(const char *unit)
{
    static const char letters[] = "KMGT";
    double bytes = 1;

    for (size_t i = 0; letters[i]; i++) {
        if (!strncasecmp(unit, letters + i, 1)) {
            bytes = (double)(KIB << (10 * i));
            unit += strncasecmp(unit + 1, "i", 1) ? 1 : 2;
            break;
        }
    }
    return !*unit || !strcasecmp(unit, "B") ? bytes : 0;
}

struct error *size_parse(const char *text, double *bytes)
{
    char *end;
    double number = strtod(text, &end);
    double unit = unit_bytes(end + strspn(end, " "));

    if (end == text || end != text + strspn(text, "0123456789.") || unit == 0)
        return error_new("expected a size such as 500M or 1.5G");
    *bytes = number * unit;
    return NULL;
}
