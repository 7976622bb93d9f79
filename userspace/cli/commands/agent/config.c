#include "cli/commands/agent/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/nearest.h"
#include "cli/commands/agent/config_file.h"

#define VARIABLE_PREFIX "CBPFPROF_"
#define CONFIG_FLAG "config"
#define BLANKS " \t\r\n"

static const struct flag flags[] = {
    {CONFIG_FLAG, 0, "FILE", "read settings from this YAML file, and again on SIGHUP",
     .set = flag_set_nothing},
};

const struct flag_group config_flags = {
    "Settings (each flag is also a key of the file and a variable, such as CBPFPROF_STORE_SIZE)",
    flags, ARRAY_LEN(flags), NULL};

static struct config_slot *find_slot(const struct config *config, const char *name)
{
    VEC_FOR_EACH(slot, &config->slots) {
        if (slot->flag.name && !strcmp(slot->flag.name, name))
            return slot;
    }
    return NULL;
}

static void make_slots(struct config *config, const struct flag_use *uses,
                       const struct flag_traits *traits)
{
    struct flag flag;

    for (const struct flag_use *use = uses; use->group; use++) {
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++)
            VEC_PUSH(&config->slots, (struct config_slot){.flag = flag, .use = use});
    }
    for (; traits->name; traits++) {
        struct config_slot *slot = find_slot(config, traits->name);

        if (slot)
            slot->traits = *traits;
    }
}

/* Sources are read from the highest down. */
static void offer(struct config_slot *slot, enum config_source source, const char *text,
                  const char *origin)
{
    if (slot->source > source)
        return;
    slot->source = source;
    VEC_PUSH(&slot->values, (struct config_value){text ? xstrdup(text) : NULL, xstrdup(origin)});
}

static struct error *note_flag(void *settings, const struct flag *flag, const char *value)
{
    VEC_FOR_EACH(slot, &((struct config *)settings)->slots) {
        if (slot->flag.name == flag->name && slot->flag.short_name == flag->short_name) {
            AUTO_FREE char *origin =
                flag->name ? xasprintf("--%s", flag->name) : xasprintf("-%c", flag->short_name);

            offer(slot, SOURCE_FLAG, value, origin);
        }
    }
    return NULL;
}

static struct error *read_arguments(struct config *config, char **argv)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};
    AUTO_FREE struct flag *noting = xcalloc(config->slots.len, sizeof(*noting));
    const struct flag_group group = {.flags = noting, .count = config->slots.len};

    for (size_t i = 0; i < group.count; i++) {
        noting[i] = config->slots.items[i].flag;
        noting[i].set = note_flag;
    }
    TRY(flags_parse((const struct flag_use[]){{&group, 0}, {0}}, config, argv, &arguments));

    /* The word may be the rest of a header that lacks its quotes, so it is not shown. */
    if (arguments.words.len || arguments.rest)
        return error_new("expected only flags: put a value that has spaces in quotes");
    return NULL;
}

static char *trim(char *text)
{
    char *end = text + strlen(text);

    while (end > text && strchr(BLANKS, end[-1]))
        *--end = '\0';
    return text + strspn(text, BLANKS);
}

/* Nothing at all, or a name with nothing after it, as in "env=". `text` is trimmed. */
static bool is_empty(const struct config_slot *slot, const char *text)
{
    const char *joint = slot->traits.joiner ? strchr(text, *slot->traits.joiner) : NULL;

    return !*text || (joint && !joint[1]);
}

/* "store_size" and "STORE_SIZE" both give "store-size". */
static char *to_flag_name(const char *text, size_t len)
{
    char *name = xasprintf("%.*s", (int)len, text);

    for (char *at = name; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return name;
}

static char *to_variable(const char *name)
{
    char *variable = xasprintf(VARIABLE_PREFIX "%s", name);

    for (char *at = variable; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return variable;
}

static void read_variable(struct config_slot *slot)
{
    AUTO_FREE char *variable = to_variable(slot->flag.name);
    const char *value = getenv(variable);
    const char *separators = slot->traits.separators ? slot->traits.separators : "";
    AUTO_FREE char *items = xstrdup(value ? value : "");

    for (char *rest = items, *item; (item = strsep(&rest, separators));) {
        if (!is_empty(slot, trim(item)))
            offer(slot, SOURCE_VARIABLE, trim(item), variable);
    }
}

static const char *nearest_name(const struct config *config, const char *name)
{
    struct nearest search = {.word = name};

    VEC_FOR_EACH(slot, &config->slots) {
        if (slot->flag.name)
            nearest_offer(&search, slot->flag.name);
    }
    return search.best;
}

static struct error *check_shape(const struct config_slot *slot, const struct config_entry *entry)
{
    if (!strcmp(slot->flag.name, CONFIG_FLAG))
        return error_new("one config file cannot name another");
    if (slot->file_line)
        return error_new("%s was already set on line %zu", entry->key, slot->file_line);
    if (entry->shape == CONFIG_LIST && !slot->traits.separators)
        return error_new("%s takes one value, not a list", entry->key);
    if (entry->shape == CONFIG_MAP && !slot->traits.joiner)
        return error_new("%s takes no map", entry->key);
    return NULL;
}

static struct error *read_entry(struct config *config, const char *path,
                                const struct config_entry *entry)
{
    AUTO_FREE char *name = to_flag_name(entry->key, strlen(entry->key));
    struct config_slot *slot = find_slot(config, name);

    if (!slot) {
        const char *meant = nearest_name(config, name);

        if (meant)
            return error_new("unknown key '%.60s': did you mean '%s'?", entry->key, meant);
        return error_new("unknown key '%.60s': the keys are the flags that --help lists",
                         entry->key);
    }
    TRY(check_shape(slot, entry));
    slot->file_line = entry->line;
    VEC_FOR_EACH(item, &entry->items) {
        AUTO_FREE char *origin = xasprintf("%s:%zu: %s", path, item->line, entry->key);
        AUTO_FREE char *text =
            item->name ? xasprintf("%s%s%s", item->name, slot->traits.joiner, item->value)
                       : xstrdup(item->value);

        if (!is_empty(slot, trim(text)))
            offer(slot, SOURCE_FILE, trim(text), origin);
    }
    return NULL;
}

static struct error *read_file(struct config *config)
{
    const struct config_slot *slot = find_slot(config, CONFIG_FLAG);
    AUTO(config_file_free) struct config_file file = {0};

    if (!slot || !slot->values.len)
        return NULL;
    if (slot->values.len > 1)
        return error_new("only one config file can be given");

    const char *path = slot->values.items[0].text;

    TRY(config_file_read(path, &file));
    VEC_FOR_EACH(entry, &file.entries)
        TRY_CONTEXT(read_entry(config, path, entry), "%s:%zu", path, entry->line);
    return NULL;
}

static struct error *set_value(const struct config_slot *slot, const char *text, void *options)
{
    static const char *const words[][2] = {
        {"true", "false"}, {"yes", "no"}, {"on", "off"}, {"1", "0"}};
    void *settings = (char *)options + slot->use->offset;

    if (slot->flag.value_name || !text)
        return slot->flag.set(settings, &slot->flag, text);
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (!strcasecmp(text, words[i][0]))
            return slot->flag.set(settings, &slot->flag, NULL);
        if (!strcasecmp(text, words[i][1]))
            return NULL;
    }
    return error_new("expected true or false");
}

static struct error *apply(const struct config_slot *slot, void *options)
{
    VEC_FOR_EACH(value, &slot->values) {
        bool quotes = value->text && !slot->traits.is_secret;

        TRY_CONTEXT(set_value(slot, value->text, options), "%s%s%.200s", value->origin,
                    quotes ? " " : "", quotes ? value->text : "");
    }
    return NULL;
}

struct error *config_load(struct config *config, const struct flag_use *uses,
                          const struct flag_traits *traits, char **argv, void *options)
{
    make_slots(config, uses, traits);
    TRY(read_arguments(config, argv));
    VEC_FOR_EACH(slot, &config->slots) {
        if (slot->flag.name)
            read_variable(slot);
    }
    TRY(read_file(config));

    /* From the lowest up, since two flags may set one thing. */
    for (enum config_source source = SOURCE_FILE; source <= SOURCE_FLAG; source++) {
        VEC_FOR_EACH(slot, &config->slots) {
            if (slot->source == source)
                TRY(apply(slot, options));
        }
    }
    return NULL;
}

void config_check_variables(const struct config *config, const struct notice_sink *notices)
{
    size_t prefix_len = strlen(VARIABLE_PREFIX);

    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, VARIABLE_PREFIX, prefix_len) != 0)
            continue;

        AUTO_FREE char *variable = xasprintf("%.*s", (int)strcspn(*entry, "="), *entry);
        AUTO_FREE char *name = to_flag_name(variable + prefix_len, strlen(variable + prefix_len));
        const char *meant = find_slot(config, name) ? name : nearest_name(config, name);
        AUTO_FREE char *right = meant ? to_variable(meant) : NULL;

        /* Kubernetes makes these for a Service that has our name. */
        if (strstr(variable, "_PORT") || strstr(variable, "_SERVICE_"))
            continue;
        if (right && strcmp(right, variable) != 0)
            notice(notices, NOTICE_WARNING, "%s is ignored: did you mean %s?", variable, right);
    }
}

void config_free(struct config *config)
{
    VEC_FOR_EACH(slot, &config->slots) {
        VEC_FOR_EACH(value, &slot->values) {
            free(value->text);
            free(value->origin);
        }
        VEC_FREE(&slot->values);
    }
    VEC_FREE(&config->slots);
}
