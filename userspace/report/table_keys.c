#include <string.h>

#include "report/table.h"

#include "base/text.h"
#include "profile/namesakes.h"

#define LABEL_PREFIX "label:"

static const struct {
    const char *word;
    struct table_key key;
} known_keys[] = {
    {"process", {TABLE_KEY_LABEL, "comm"}},
    {"command", {TABLE_KEY_LABEL, "comm"}},
    {"tgid", {TABLE_KEY_LABEL, "pid"}},
    {"thread", {TABLE_KEY_THREAD, "thread"}},
    {"dso", {TABLE_KEY_DSO, "dso"}},
    {"library", {TABLE_KEY_DSO, "dso"}},
    {"symbol", {TABLE_KEY_SYMBOL, "symbol"}},
    {"sym", {TABLE_KEY_SYMBOL, "symbol"}},
    {"function", {TABLE_KEY_SYMBOL, "symbol"}},
    {"file", {TABLE_KEY_FILE, "file"}},
    {"srcfile", {TABLE_KEY_FILE, "file"}},
    {"line", {TABLE_KEY_LINE, "line"}},
    {"srcline", {TABLE_KEY_LINE, "line"}},
};

static struct error *parse_key(const char *word, struct table_key *out)
{
    for (size_t i = 0; i < ARRAY_LEN(known_keys); i++) {
        if (!strcmp(word, known_keys[i].word)) {
            *out = known_keys[i].key;
            return NULL;
        }
    }
    if (text_starts_with(word, LABEL_PREFIX))
        word += strlen(LABEL_PREFIX);
    if (!*word)
        return error_new("a key is empty; write a list such as comm,dso,symbol");
    if (strlen(word) >= sizeof(out->name))
        return error_new("a key is longer than %zu bytes", sizeof(out->name) - 1);
    *out = (struct table_key){.kind = TABLE_KEY_LABEL};
    memcpy(out->name, word, strlen(word));
    return NULL;
}

struct error *table_keys_parse(const char *list, struct table_keys *out)
{
    AUTO_FREE char *copy = xstrdup(list);

    out->len = 0;
    for (char *rest = copy; rest; out->len++) {
        char *word = strsep(&rest, ",");

        if (out->len == TABLE_MAX_KEYS)
            return error_new("there are more than %d keys", TABLE_MAX_KEYS);

        struct table_key *key = &out->items[out->len];

        TRY(parse_key(word + strspn(word, " "), key));
        for (const struct table_key *earlier = out->items; earlier < key; earlier++) {
            if (!strcmp(earlier->name, key->name))
                return error_new("the key %s is given twice", key->name);
        }
    }
    return NULL;
}

unsigned table_keys_context(const struct table_keys *keys)
{
    unsigned shown = 0;

    for (const struct table_key *key = keys->items; key < keys->items + keys->len; key++) {
        if (key->kind == TABLE_KEY_DSO)
            shown |= NAMESAKES_SHOW_DSO;
        else if (key->kind == TABLE_KEY_FILE || key->kind == TABLE_KEY_LINE)
            shown |= NAMESAKES_SHOW_FILE;
        else if (key->kind == TABLE_KEY_LABEL && !strcmp(key->name, "comm"))
            shown |= NAMESAKES_SHOW_PROCESS;
    }
    return shown;
}

bool table_key_is_in(const struct table_key *key, const struct profile *profile)
{
    const char *label = key->kind == TABLE_KEY_THREAD ? "tid" : key->name;

    if (key->kind != TABLE_KEY_LABEL && key->kind != TABLE_KEY_THREAD)
        return true;
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        if (profile_find_label(profile, profile_sample(profile, i).labels, label))
            return true;
    }
    return false;
}
