#include "base/clone_suffix.h"

#include <string.h>

#include "base/memory.h"

static const struct {
    const char *word;
    enum clone_kind kind;
    bool may_lack_number;
} suffixes[] = {
    {".isra", CLONE_SPECIALISED, true},
    {".constprop", CLONE_SPECIALISED, true},
    {".specialized", CLONE_SPECIALISED, false},
    {".clone", CLONE_SPECIALISED, false},
    {".part", CLONE_PART, true},
    {".__part", CLONE_COLD, false}, /* a section of basic blocks */
    {".cold", CLONE_COLD, true},
    {".llvm", CLONE_RENAMED, false},
    {".lto_priv", CLONE_RENAMED, false},
    {".__uniq", CLONE_RENAMED, false},
    {".localalias", CLONE_RENAMED, true},
};

static const char *skip(const char *text, bool numbered, unsigned *kinds)
{
    for (size_t i = 0; *text == '.' && i < ARRAY_LEN(suffixes); i++) {
        size_t len = strlen(suffixes[i].word);

        if (strncmp(text, suffixes[i].word, len) != 0)
            continue;

        size_t digits = text[len] == '.' ? strspn(text + len + 1, "0123456789") : 0;

        if (!digits &&
            (!suffixes[i].may_lack_number || (numbered && suffixes[i].kind != CLONE_COLD)))
            continue;
        text += len + (digits ? digits + 1 : 0);
        *kinds |= suffixes[i].kind;
        i = (size_t)-1;
    }
    return text;
}

const char *clone_suffixes_skip(const char *text)
{
    unsigned kinds = 0;

    return skip(text, false, &kinds);
}

unsigned clone_suffixes_cut(char *name, bool numbered)
{
    for (char *dot = *name ? strchr(name + 1, '.') : NULL; dot;) {
        unsigned kinds = 0;
        const char *end = skip(dot, numbered, &kinds);

        if (!*end) {
            *dot = '\0';
            return kinds;
        }
        dot = strchr(end == dot ? dot + 1 : end, '.');
    }
    return 0;
}
