/* Flags as tables. A group fills one struct; a command lists the groups that it takes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/vec.h"

struct flag {
    const char *name; /* without the dashes; NULL where there is only a short name */
    char short_name;
    const char *value_name; /* NULL in a switch */
    const char *help;

    /* `settings` is the group's struct. `value` is NULL for a switch, and outlives `settings`. */
    struct error *(*set)(void *settings, const struct flag *flag, const char *value);
};

struct flag_group {
    const char *title;
    const struct flag *flags;
    size_t count;

    /* Optional: further flags that come from another table. Returns false past the last. */
    bool (*derive)(size_t index, struct flag *out);
};

/* A group, and where its struct lies in a command's options. A NULL group ends a list. */
struct flag_use {
    const struct flag_group *group;
    size_t offset;
};

struct arguments {
    VEC(const char *) words; /* what is neither a flag nor after "--" */
    char **rest;             /* what follows "--", ending in NULL; or NULL */
    bool wants_help;         /* parsing stopped at -h or --help */
};

#define AUTO_ARGUMENTS AUTO_VEC

/* Returns false past the group's last flag. */
bool flag_group_get(const struct flag_group *group, size_t index, struct flag *out);

/* `argv` ends in NULL and starts after the command's name. Every error is wrong usage. */
MUST_USE struct error *flags_parse(const struct flag_use *uses, void *options, char **argv,
                                   struct arguments *out);
