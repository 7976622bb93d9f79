#include "symbolize/demangle.h"

#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

#include "base/clone_suffix.h"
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

    if (!len) /* an empty Rust identifier comes as NULL */
        return;
    if (len >= sizeof(output->text) - output->len)
        longjmp(output->overflow, 1);
    memcpy(output->text + output->len, piece, len);
    output->len += len;
    output->text[output->len] = '\0';
}

static bool demangle_into(const char *symbol, int options, struct output *output)
{
    if (setjmp(output->overflow))
        return false;
    /* Rust comes first: its legacy symbols are valid C++ too. */
    output->len = 0;
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, collect, output))
        return output->len > 0;
    output->len = 0;
    return cplus_demangle_v3_callback(symbol, options | DMGL_NO_RECURSE_LIMIT, collect, output) &&
           output->len > 0;
}

static char *demangle(const char *symbol, int options)
{
    AUTO_FREE char *base = xstrdup(symbol);
    unsigned kinds = clone_suffixes_cut(base, true);
    struct output output;
    bool demangled = base[0] == '_' && strlen(base) <= MANGLED_MAX_BYTES &&
                     demangle_into(base, options, &output);

    return xasprintf("%s%s", demangled ? output.text : base, kinds & CLONE_COLD ? COLD_SUFFIX : "");
}

char *demangle_symbol(const char *symbol)
{
    return demangle(symbol, DMGL_NO_OPTS);
}

char *demangle_signature(const char *symbol)
{
    return demangle(symbol, DMGL_PARAMS | DMGL_RET_DROP);
}

bool demangle_is_deleting_destructor(const char *symbol)
{
    return strstr(symbol, "D0") && strlen(symbol) <= MANGLED_MAX_BYTES &&
           is_gnu_v3_mangled_dtor(symbol) == gnu_v3_deleting_dtor;
}

bool demangle_is_unified_variant(const char *symbol)
{
    return strlen(symbol) <= MANGLED_MAX_BYTES &&
           ((strstr(symbol, "C4") && is_gnu_v3_mangled_ctor(symbol) == gnu_v3_unified_ctor) ||
            (strstr(symbol, "D4") && is_gnu_v3_mangled_dtor(symbol) == gnu_v3_unified_dtor));
}
