/* Fills a command's options from its one flag table and three sources: the command line, then
 * CBPFPROF_* variables, then the file that --config names. For each flag the first source that has
 * it counts, and the others do not, also where it is a list. */
#pragma once

#include "base/notice.h"
#include "cli/flags/flags.h"

/* What the table does not say about a flag. A NULL name ends a list of these. */
struct flag_traits {
    const char *name;
    const char *separators; /* between a variable's items; NULL where the flag takes one value */
    const char *joiner;     /* makes a value of a map's name and value; NULL: it takes no map */
    bool is_secret;         /* no message quotes its value */
};

enum config_source {
    SOURCE_NONE,
    SOURCE_FILE,
    SOURCE_VARIABLE,
    SOURCE_FLAG,
};

struct config_value {
    char *text;   /* NULL for a switch on the command line */
    char *origin; /* for messages */
};

struct config_slot {
    struct flag flag;
    const struct flag_use *use;
    struct flag_traits traits;
    enum config_source source;
    VEC(struct config_value) values;
    size_t file_line; /* or 0 */
};

/* A zeroed one is ready. The options point into it. */
struct config {
    VEC(struct config_slot) slots;
};

extern const struct flag_group config_flags; /* --config, which fills nothing */

/* `uses` holds `config_flags`. Every error is wrong usage. `config` must be freed in either case.
 */
MUST_USE struct error *config_load(struct config *config, const struct flag_use *uses,
                                   const struct flag_traits *traits, char **argv, void *options);

/* Warns of variables that look like a mistyped one. Others are none of our business. */
void config_check_variables(const struct config *config, const struct notice_sink *notices);

void config_free(struct config *config);
