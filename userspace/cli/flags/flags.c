#include "cli/flags/flags.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/nearest.h"
#include "base/pairs.h"

struct parser {
    const struct flag_use *uses;
    void *options;
    char **next;
    struct pairs given; /* the value of each flag that takes only one */
    char *repeated;     /* the first of those that was given another */
};

static void parser_free(struct parser *parser)
{
    pairs_free(&parser->given);
    free(parser->repeated);
}

struct match {
    struct flag flag;
    void *settings;
};

static void *field_of(void *settings, const struct flag *flag)
{
    return (char *)settings + flag->field;
}

struct error *flag_set_switch(void *settings, const struct flag *flag, const char *value)
{
    (void)value;
    *(bool *)field_of(settings, flag) = true;
    return NULL;
}

struct error *flag_set_text(void *settings, const struct flag *flag, const char *value)
{
    *(const char **)field_of(settings, flag) = value;
    return NULL;
}

struct error *flag_set_duration(void *settings, const struct flag *flag, const char *value)
{
    return duration_parse(value, field_of(settings, flag));
}

struct error *flag_set_nothing(void *settings, const struct flag *flag, const char *value)
{
    (void)settings, (void)flag, (void)value;
    return NULL;
}

struct error *flag_parse_interval(const char *text, unsigned min_ms, uint64_t *out_ns)
{
    TRY(duration_parse(text, out_ns));
    return *out_ns < min_ms * NS_PER_MS ? error_new("the shortest interval is %ums", min_ms) : NULL;
}

bool flag_group_get(const struct flag_group *group, size_t index, struct flag *out)
{
    if (index >= group->count)
        return group->derive && group->derive(index - group->count, out);
    *out = group->flags[index];
    return true;
}

/* By `name`, or by `short_name` where that is NULL. */
static bool find(const struct parser *parser, const char *name, char short_name, struct match *out)
{
    for (const struct flag_use *use = parser->uses; use->group; use++) {
        out->settings = parser->options ? (char *)parser->options + use->offset : NULL;
        for (size_t i = 0; flag_group_get(use->group, i, &out->flag); i++) {
            if (name ? out->flag.name && !strcmp(out->flag.name, name)
                     : out->flag.short_name == short_name)
                return true;
        }
    }
    return false;
}

static struct error *unknown_flag(const struct parser *parser, const char *spelling)
{
    struct nearest search = {.word = spelling + strspn(spelling, "-")};
    struct flag flag;

    for (const struct flag_use *use = parser->uses; use->group; use++) {
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++) {
            if (flag.name)
                nearest_offer(&search, flag.name);
        }
    }
    nearest_offer(&search, "help");
    if (search.best)
        return error_new("unknown flag %s: did you mean --%s?", spelling, search.best);
    return error_new("unknown flag %s: --help lists the flags", spelling);
}

static bool looks_like_flag(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static void note_value(struct parser *parser, const struct flag *flag, const char *spelling,
                       const char *value)
{
    const char *name = flag->same_as ?: flag->name ?: spelling;
    const char *earlier = pairs_get(&parser->given, name);

    if (flag->is_repeatable)
        return;
    if (earlier && strcmp(earlier, value) != 0 && !parser->repeated)
        parser->repeated = xstrdup(spelling);
    pairs_set(&parser->given, name, value);
}

/* `value` is what was joined to the flag, or NULL. */
static struct error *apply(struct parser *parser, const struct match *match, const char *spelling,
                           const char *value)
{
    const struct flag *flag = &match->flag;

    if (!flag->value_name && value)
        return error_new("%s takes no value", spelling);
    if (!flag->value_name)
        return match->settings ? flag->set(match->settings, flag, NULL) : NULL;
    if (!value && *parser->next && !looks_like_flag(*parser->next))
        value = *parser->next++;
    if (!value || !*value)
        return error_new("%s needs a value: %s %s", spelling, spelling, flag->value_name);
    note_value(parser, flag, spelling, value);
    if (match->settings)
        TRY_CONTEXT(flag->set(match->settings, flag, value), "%s %.200s", spelling, value);
    return NULL;
}

static struct error *parse_long(struct parser *parser, const char *word)
{
    const char *equals = strchr(word, '=');
    AUTO_FREE char *spelling = xasprintf("%.*s", (int)strcspn(word, "="), word);
    struct match match;

    if (!find(parser, spelling + 2, 0, &match))
        return unknown_flag(parser, spelling);
    return apply(parser, &match, spelling, equals ? equals + 1 : NULL);
}

static struct error *parse_short(struct parser *parser, const char *word)
{
    AUTO_FREE char *whole = xasprintf("%.*s", (int)strcspn(word, "="), word);
    struct match match;

    /* Otherwise -output would quietly mean -o utput. */
    if (find(parser, whole + 1, 0, &match))
        return unknown_flag(parser, whole);
    for (const char *at = word + 1; *at; at++) {
        const char spelling[] = {'-', *at, '\0'};

        if (!find(parser, NULL, *at, &match))
            return unknown_flag(parser, at == word + 1 ? whole : spelling);
        if (match.flag.value_name)
            return apply(parser, &match, spelling, at[1] ? at + 1 + (at[1] == '=') : NULL);
        TRY(apply(parser, &match, spelling, NULL));
    }
    return NULL;
}

struct error *flags_parse(const struct flag_use *uses, void *options, char **argv,
                          struct arguments *out)
{
    AUTO(parser_free) struct parser parser = {.uses = uses, .options = options, .next = argv};

    while (*parser.next && !out->rest && !out->wants_help) {
        const char *word = *parser.next++;

        if (!strcmp(word, "--"))
            out->rest = parser.next;
        else if (!strcmp(word, "--help") || !strcmp(word, "-h"))
            out->wants_help = true;
        else if (word[0] != '-' || !word[1])
            VEC_PUSH(&out->words, word);
        else if (word[1] == '-')
            TRY(parse_long(&parser, word));
        else
            TRY(parse_short(&parser, word));
    }
    /* A value may be a secret, so none is shown. */
    if (parser.repeated && !out->wants_help)
        return error_new("%s takes one value, but was given two", parser.repeated);
    return NULL;
}
