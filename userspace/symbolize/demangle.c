#include "symbolize/demangle.h"

#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

/* libiberty declares allocators of its own under our names. We link none of them. */
#define xmemdup libiberty_xmemdup
#define xcalloc libiberty_xcalloc
#define xstrdup libiberty_xstrdup
#define xasprintf libiberty_xasprintf
#include <libiberty/demangle.h>
#undef xmemdup
#undef xcalloc
#undef xstrdup
#undef xasprintf

#define COLD_SUFFIX ".cold"

/* libiberty's own limit refuses C++ symbols of over 1,024 bytes, which templates often reach. Its
 * stack grows with the length, so ours bounds that too. */
#define MANGLED_MAX_BYTES 4096

struct output {
    char text[DEMANGLED_MAX_BYTES];
    size_t len;
    jmp_buf overflow;
};

/* Back references let a short symbol expand exponentially, and a callback has no other way to stop
 * the demangler. */
static void collect(const char *piece, size_t len, void *context)
{
    struct output *output = context;

    if (len >= sizeof(output->text) - output->len)
        longjmp(output->overflow, 1);
    memcpy(output->text + output->len, piece, len);
    output->len += len;
    output->text[output->len] = '\0';
}

static bool demangle_into(const char *symbol, struct output *output)
{
    if (setjmp(output->overflow))
        return false;
    /* Rust comes first: its legacy symbols are valid C++ too. */
    output->len = 0;
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, collect, output))
        return output->len > 0;
    output->len = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_NO_RECURSE_LIMIT, collect, output) &&
           output->len > 0;
}

static bool cut_suffix(char *text, const char *suffix)
{
    size_t len = strlen(text);

    if (len <= strlen(suffix) || strcmp(text + len - strlen(suffix), suffix) != 0)
        return false;
    text[len - strlen(suffix)] = '\0';
    return true;
}

static bool cut_numbered_suffix(char *text, const char *suffix)
{
    char *dot = strrchr(text, '.');

    if (!dot || !dot[1] || dot[1 + strspn(dot + 1, "0123456789")])
        return false;
    *dot = '\0';
    if (cut_suffix(text, suffix))
        return true;
    *dot = '.';
    return false;
}

static bool cut_clone_suffix(char *text)
{
    static const char *const suffixes[] = {".isra", ".constprop", ".part",       ".lto_priv",
                                           ".llvm", ".__uniq",    ".specialized"};

    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
        if (cut_numbered_suffix(text, suffixes[i]))
            return true;
    }
    return false;
}

char *demangle_symbol(const char *symbol)
{
    AUTO_FREE char *base = xstrdup(symbol);
    bool is_cold = cut_suffix(base, COLD_SUFFIX) || cut_numbered_suffix(base, COLD_SUFFIX);
    struct output output;

    while (cut_clone_suffix(base)) {
    }

    bool demangled =
        base[0] == '_' && strlen(base) <= MANGLED_MAX_BYTES && demangle_into(base, &output);

    return xasprintf("%s%s", demangled ? output.text : base, is_cold ? COLD_SUFFIX : "");
}
