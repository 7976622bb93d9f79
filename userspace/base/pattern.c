#include "base/pattern.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_DEPTH 16
#define MAX_ATOMS 1024UL /* once every repetition is written out */
#define MAX_ANCHORS 32UL

/* `at` is on the opening bracket. Returns the closing one, or the last character. */
static const char *skip_bracket(const char *at)
{
    at += at[1] == '^';
    at += at[1] == ']';
    while (at[1] && *++at != ']') {
        const char *end = NULL;

        if (*at == '[' && at[1] && strchr(":.=", at[1]))
            end = strstr(at + 2, (const char[]){at[1], ']', '\0'});
        if (end)
            at = end + 1;
    }
    return at;
}

/* How many copies of its operand the operator at `*at` makes. Moves to its last character. */
static size_t read_repeats(const char **at)
{
    char *end;

    if (**at != '{')
        return **at == '+' ? 2 : 1;

    size_t least = strtoul(*at + 1, &end, 10);
    size_t most = *end == ',' ? strtoul(end + 1, &end, 10) : 0;

    *at = *end == '}' ? end : end - 1;
    return MIN(MAX(least, most), MAX_ATOMS) + 1;
}

struct group {
    size_t atoms;
    size_t last_atoms;
    bool last_may_be_empty;
    bool branch_has_text; /* before its last atom */
    bool has_empty_branch;
};

static bool branch_may_be_empty(const struct group *group)
{
    return !group->branch_has_text && (!group->last_atoms || group->last_may_be_empty);
}

static void add_atom(struct group *group, size_t atoms, bool may_be_empty)
{
    group->branch_has_text = !branch_may_be_empty(group);
    group->atoms += atoms;
    group->last_atoms = atoms;
    group->last_may_be_empty = may_be_empty;
}

static struct error *check_cost(const char *text)
{
    struct group groups[MAX_DEPTH] = {0};
    struct group *group = groups;
    size_t anchors = 0;

    for (const char *at = text; *at; at++) {
        if (*at == '(') {
            if (group == &groups[MAX_DEPTH - 1])
                return error_new("the pattern nests too deeply");
            *++group = (struct group){0};
        } else if (*at == ')' && group > groups) {
            const struct group *inner = group--;

            add_atom(group, inner->atoms + 1,
                     inner->has_empty_branch || branch_may_be_empty(inner));
        } else if (*at == '|') {
            *group = (struct group){
                .atoms = group->atoms,
                .has_empty_branch = group->has_empty_branch || branch_may_be_empty(group),
            };
        } else if (strchr("*+?{", *at)) {
            if (group->last_may_be_empty && *at != '?')
                return error_new("the pattern repeats something that may be empty");
            group->last_may_be_empty = *at != '+' && (*at != '{' || !strtoul(at + 1, NULL, 10));

            size_t repeated = group->last_atoms * read_repeats(&at);

            group->atoms += repeated - group->last_atoms;
            group->last_atoms = repeated;
        } else {
            bool is_escape = *at == '\\' && at[1];

            at += is_escape;
            if (is_escape && isdigit((unsigned char)*at))
                return error_new("back-references are not supported");

            bool is_anchor = strchr(is_escape ? "bB<>`'" : "^$", *at);

            /* Each word boundary doubles the states that follow it. */
            anchors += is_anchor ? (is_escape ? 4 : 1) : 0;
            if (!is_escape && *at == '[')
                at = skip_bracket(at);
            add_atom(group, 1, is_anchor);
        }
        if (group->atoms > MAX_ATOMS || anchors > MAX_ANCHORS)
            return error_new("the pattern is too complex");
    }
    return NULL;
}

struct error *pattern_compile(const char *text, regex_t *out)
{
    char reason[128];

    if (strlen(text) > PATTERN_MAX_BYTES)
        return error_new("the pattern is longer than %d bytes", PATTERN_MAX_BYTES);
    TRY(check_cost(text));

    int failure = regcomp(out, text, REG_EXTENDED | REG_NOSUB);

    if (!failure)
        return NULL;
    regerror(failure, out, reason, sizeof(reason));
    return error_new("not a regular expression: %s", reason);
}
