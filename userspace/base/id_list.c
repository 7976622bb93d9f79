#include "base/id_list.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"
#define LIST_MAX_IDS 65536

static struct error *parse_id(const char **at, uint32_t max_id, uint32_t *id)
{
    const char *start = *at + strspn(*at, SPACES);
    char *end;

    if (!isdigit((unsigned char)*start))
        return error_new("expected numbers, as in 1,4-7");

    unsigned long long value = strtoull(start, &end, 10);

    if (value > max_id)
        return error_new("%.*s is above the limit of %u", (int)(end - start), start, max_id);
    *id = (uint32_t)value;
    *at = end + strspn(end, SPACES);
    return NULL;
}

struct error *id_list_parse(const char *text, uint32_t max_id, struct id_list *out)
{
    for (const char *at = text;; at++) {
        uint32_t first = 0;

        TRY(parse_id(&at, max_id, &first));

        uint32_t last = first;

        if (*at == '-') {
            at++;
            TRY(parse_id(&at, max_id, &last));
        }
        if (last < first)
            return error_new("the range %u-%u runs backwards", first, last);
        if (out->len + (last - first) >= LIST_MAX_IDS)
            return error_new("more than %d numbers", LIST_MAX_IDS);
        for (uint64_t id = first; id <= last; id++)
            VEC_PUSH(out, (uint32_t)id);
        if (!*at)
            return NULL;
        if (*at != ',')
            return error_new("expected numbers, as in 1,4-7");
    }
}

bool id_list_has(const struct id_list *list, uint32_t id)
{
    VEC_FOR_EACH(item, list) {
        if (*item == id)
            return true;
    }
    return false;
}
