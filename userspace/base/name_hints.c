#include "base/name_hints.h"

#include <string.h>

#include "base/memory.h"

static const char *last_part(const char *name)
{
    const char *colon = strrchr(name, ':');

    return colon ? colon + 1 : name;
}

static void add_holder(struct name_hints *hints, const char *name)
{
    for (size_t i = 0; name && i < NAME_HINTS_MAX; i++) {
        const char *held = hints->holders[i];

        if (held && !strcmp(held, name))
            return;
        if (!held || strlen(name) < strlen(held)) {
            hints->holders[i] = name;
            name = held;
        }
    }
}

void name_hints_offer(struct name_hints *hints, const char *name)
{
    if (!strcmp(name, hints->word))
        return;
    if (strcasestr(name, hints->word)) {
        add_holder(hints, name);
        return;
    }

    const char *before = hints->last_part_slip.best;

    hints->slip.word = hints->word;
    hints->last_part_slip.word = last_part(hints->word);
    nearest_offer(&hints->slip, name);
    nearest_offer(&hints->last_part_slip, last_part(name));
    if (hints->last_part_slip.best != before)
        hints->last_part_owner = name;
}

static void append(char **list, const char *name)
{
    AUTO_FREE char *before = *list;

    *list = xasprintf("%s%s'%.200s'", before ?: "", before ? ", " : "; nearest: ", name);
}

char *name_hints_text(const struct name_hints *hints)
{
    const char *slip = hints->slip.best, *owner = hints->last_part_owner;
    char *list = NULL;

    for (size_t i = 0; i < NAME_HINTS_MAX && hints->holders[i]; i++)
        append(&list, hints->holders[i]);
    if (slip)
        append(&list, slip);
    if (owner && (!slip || strcmp(owner, slip) != 0))
        append(&list, owner);
    return list;
}
