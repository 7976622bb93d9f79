#include "report/stable_name.h"

#include <string.h>

#include "base/clone_suffix.h"
#include "base/memory.h"
#include "profile/profile.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"

/* In a shape, '#' is a run of decimal digits, '%' a run of hexadecimal ones, and '@' a hash: a run
 * of at least HASH_MIN_DIGITS of those. */
#define HASH_MIN_DIGITS 12

/* Anywhere in a name. */
static const struct {
    const char *shape;
    const char *replacement;
} unstable_parts[] = {
    {" [0x%]", ""},                 /* --keep-addr */
    {"::h@", ""},                   /* Rust */
    {"[@]::", "::"},                /* a crate, in Rust's v0 names */
    {"17h@E", "E"},                 /* Rust, mangled */
    {"bpf_prog_@_", "bpf_prog_"},   /* the kernel's tag of a BPF program */
    {"$$Lambda$#/0x%", "$$Lambda"}, /* the JVM's hidden classes */
    {"$$Lambda$#.0x%", "$$Lambda"},
    {"$$Lambda/0x%", "$$Lambda"},
    {"$$Lambda.0x%", "$$Lambda"},
};

/* Returns the end of what has the shape at the start of `text`, or NULL. */
static const char *match(const char *text, const char *shape)
{
    for (; *shape; shape++) {
        size_t len = *text == *shape;

        if (*shape == '#')
            len = strspn(text, DIGITS);
        else if (*shape == '%' || *shape == '@')
            len = strspn(text, HEX_DIGITS);
        if (len < (*shape == '@' ? HASH_MIN_DIGITS : 1))
            return NULL;
        text += len;
    }
    return text;
}

/* Demanglers write "f() [clone .cold]" or "f() (.cold)". */
static const char *skip_clone_note(const char *text)
{
    const char *inside = text[1] == '(' ? match(text, " (") : match(text, " [clone ");
    const char *end = inside ? clone_suffixes_skip(inside) : NULL;

    return end != inside && (*end == ']' || *end == ')') ? end + 1 : NULL;
}

static void cut_unstable_parts(const char *name, char *out)
{
    while (*name) {
        const char *end = skip_clone_note(name);

        for (size_t i = 0; !end && i < ARRAY_LEN(unstable_parts); i++) {
            end = match(name, unstable_parts[i].shape);
            if (end)
                out = stpcpy(out, unstable_parts[i].replacement);
        }
        if (end)
            name = end;
        else
            *out++ = *name++;
    }
    *out = '\0';
}

static bool is_all(const char *text, const char *shape)
{
    const char *end = match(text, shape);

    return end && !*end;
}

char *stable_name(const char *name, struct stable_name_rules rules)
{
    AUTO_FREE char *stable = xstrdup(name);

    cut_unstable_parts(name, stable);
    if (!*stable)
        return xstrdup(name);
    if (is_all(stable, "0x%"))
        return xstrdup(FRAME_NAME_UNKNOWN);

    char *plus = strrchr(stable + 1, '+');

    if (plus && !rules.keeps_offset && is_all(plus, "+0x%"))
        *plus = '\0';
    if (!rules.keeps_dotted_words)
        clone_suffixes_cut(stable, false);
    return TAKE(stable);
}
