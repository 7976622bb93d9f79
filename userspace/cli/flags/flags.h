/* Flags as tables. A group fills one struct; a command lists the groups that it takes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/vec.h"

/* What a shell can offer for a word. */
enum value_kind {
    VALUE_TEXT, /* nothing, unless there are choices */
    VALUE_FILE,
    VALUE_FOLDER,
    VALUE_PIDS,
    VALUE_LIST,    /* choices, joined by commas */
    VALUE_EVENTS,  /* likewise, the events that every host knows by name */
    VALUE_COMMAND, /* one of ours */
};

struct value_hint {
    enum value_kind kind;
    const char *choices; /* joined by spaces; or NULL */
};

struct flag {
    const char *name; /* without the dashes; NULL where there is only a short name */
    char short_name;
    const char *value_name; /* NULL in a switch */
    const char *help;

    /* `settings` is the group's struct. `value` is NULL for a switch, and outlives `settings`. */
    struct error *(*set)(void *settings, const struct flag *flag, const char *value);
    size_t field;           /* an offset in `settings`, for the setters below */
    struct value_hint hint; /* a value that is named FILE, PATH or DIR needs none */

    /* Two different values for one flag are wrong usage, unless `set` adds them up or judges them.
     */
    bool is_repeatable;
    const char *same_as; /* the name of the flag that this is another spelling of; or NULL */
};

/* These end the row of a flag that only fills one field. A field of another type does not compile.
 */
#define FLAG_SWITCH(type, member) FLAG_FIELD(flag_set_switch, bool, type, member)
#define FLAG_TEXT(type, member) FLAG_FIELD(flag_set_text, const char *, type, member)
#define FLAG_DURATION(type, member) FLAG_FIELD(flag_set_duration, uint64_t, type, member)

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses
#define FLAG_FIELD(setter, field_type, type, member)                                               \
    .set = (setter), .field = _Generic(((type *)0)->member, field_type : offsetof(type, member))
// NOLINTEND(bugprone-macro-parentheses)

struct error *flag_set_switch(void *settings, const struct flag *flag, const char *value);
struct error *flag_set_text(void *settings, const struct flag *flag, const char *value);
struct error *flag_set_duration(void *settings, const struct flag *flag, const char *value);
struct error *flag_set_nothing(void *settings, const struct flag *flag, const char *value);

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

/* A time of at least `min_ms`. */
MUST_USE struct error *flag_parse_interval(const char *text, unsigned min_ms, uint64_t *out_ns);

/* `argv` ends in NULL and starts after the command's name. Every error is wrong usage. With NULL
 * for `options` no flag is set, so no value is judged. */
MUST_USE struct error *flags_parse(const struct flag_use *uses, void *options, char **argv,
                                   struct arguments *out);
