#include "report/stable_name.h"

#include <string.h>

#include "base/memory.h"
#include "profile/profile.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"

/* In a shape, '#' is a run of decimal digits, '%' a run of hexadecimal ones, and '@' a hash: a run
 * of at least HASH_MIN_DIGITS of those. */
#define HASH_MIN_DIGITS 12

/* What GCC and LLVM put after the name of a function's copy or part. */
static const char *const clone_shapes[] = {
    ".isra.#",        ".constprop.#", ".part.#",  ".cold.#",   ".llvm.#",       ".lto_priv.#",
    ".specialized.#", ".__uniq.#",    ".clone.#", ".__part.#", ".localalias.#", ".localalias",
    ".isra",          ".constprop",   ".part",    ".cold",
};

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

/* Returns `text` where no clone suffix starts there. */
static const char *skip_clone_suffixes(const char *text)
{
    for (size_t i = 0; *text == '.' && i < ARRAY_LEN(clone_shapes);) {
        const char *end = match(text, clone_shapes[i++]);

        if (end) {
            text = end;
            i = 0;
        }
    }
    return text;
}

/* Demanglers write "f() [clone .cold]" or "f() (.cold)". */
static const char *skip_clone_note(const char *text)
{
    const char *inside = text[1] == '(' ? match(text, " (") : match(text, " [clone ");
    const char *end = inside ? skip_clone_suffixes(inside) : NULL;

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

static void cut_clone_suffixes(char *name)
{
    for (char *dot = strchr(name + 1, '.'); dot;) {
        const char *end = skip_clone_suffixes(dot);

        if (!*end) {
            *dot = '\0';
            return;
        }
        dot = strchr(end == dot ? dot + 1 : end, '.');
    }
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
        cut_clone_suffixes(stable);
    return TAKE(stable);
}
