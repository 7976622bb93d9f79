#include "runtime/perl/build.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/symbols.h"

#define NEWEST_VERSION 44

static const struct perl_release releases[] = {
#include "runtime/perl/layouts.inc"
};

/* Those from CONTEXT on may be missing. */
#define SYMBOLS(X)                                                                                 \
    X(REVISION, "PL_revision")                                                                     \
    X(VERSION, "PL_version")                                                                       \
    X(SUBVERSION, "PL_subversion")                                                                 \
    X(OPTIONS, "PL_bincompat_options")                                                             \
    X(LOOP, "Perl_runops_standard")                                                                \
    X(MAIN_RUNNER, "perl_run")                                                                     \
    X(OP_NAMES, "PL_op_name")                                                                      \
    X(INTERPRETER, "PL_curinterp")                                                                 \
    X(INTERPRETER_BYTES, "PL_interp_size")                                                         \
    X(KEY, "PL_thr_key")                                                                           \
    X(CALLBACKS, "Perl_call_sv")                                                                   \
    X(OVERLOAD, "Perl_amagic_call")                                                                \
    X(CONTEXT, "PL_current_context")                                                               \
    X(CATCHERS, "Perl_pp_entertry")                                                                \
    X(EVAL, "Perl_pp_entereval")                                                                   \
    X(REQUIRE, "Perl_pp_require")

enum symbol {
#define X(id, text) SYMBOL_##id,
    SYMBOLS(X)
#undef X
    SYMBOL_COUNT
};

/* Of up to eight bytes; 0 where the symbol is missing. */
static uint64_t read_number(const struct elf_file *file, const struct wanted_symbol *symbol)
{
    uint64_t number = 0;

    runtime_read_file(file, symbol->address, &number, MIN(symbol->size, sizeof(number)));
    return number;
}

static struct perl_function function_of(const struct wanted_symbol *symbol)
{
    return (struct perl_function){symbol->address, symbol->size};
}

static struct error *check_options(const struct elf_file *file, const struct wanted_symbol *symbol)
{
    /* Each changes the structs, or the loop that runs ops. */
    static const char *const refused[] = {" DEBUG_LEAKING_SCALARS", " PERL_RC_STACK",
                                          " PERL_GLOBAL_STRUCT"};
    char options[1024] = {0};

    runtime_read_file(file, symbol->address, options, MIN(symbol->size, sizeof(options) - 1));
    if (!strstr(options, " USE_ITHREADS"))
        return error_new("builds without threads are not supported");
    for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
        if (strstr(options, refused[i]))
            return error_new("builds with%s are not supported", refused[i]);
    }
    return NULL;
}

struct error *perl_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct perl_build *build = (struct perl_build *)out->facts;
    struct wanted_symbol symbols[SYMBOL_COUNT] = {
#define X(id, text) {.name = (text)},
        SYMBOLS(X)
#undef X
    };

    runtime_find_symbols(file, symbols, SYMBOL_COUNT);
    out->is_present = symbols[SYMBOL_LOOP].is_found;
    if (!out->is_present)
        return NULL;

    unsigned revision = (uint8_t)read_number(file, &symbols[SYMBOL_REVISION]);
    unsigned version = (uint8_t)read_number(file, &symbols[SYMBOL_VERSION]);

    if (revision)
        snprintf(out->version, sizeof(out->version), "%u.%u.%u", revision, version,
                 (uint8_t)read_number(file, &symbols[SYMBOL_SUBVERSION]));
    if (revision != 5 || version < releases[0].version || version > NEWEST_VERSION || version % 2)
        return error_new("only the stable releases from 5.%u to 5.%u are supported",
                         releases[0].version, NEWEST_VERSION);
    TRY(check_options(file, &symbols[SYMBOL_OPTIONS]));
    for (size_t i = 0; i < SYMBOL_CONTEXT; i++) {
        if (!symbols[i].is_found)
            return error_new("it has no symbol for %s", symbols[i].name);
    }
    *build = (struct perl_build){
        .loop = function_of(&symbols[SYMBOL_LOOP]),
        .main_runner = function_of(&symbols[SYMBOL_MAIN_RUNNER]),
        .first_interpreter = symbols[SYMBOL_INTERPRETER].address,
        .interpreter_bytes = read_number(file, &symbols[SYMBOL_INTERPRETER_BYTES]),
        .op_names = symbols[SYMBOL_OP_NAMES].address,
        .key = symbols[SYMBOL_KEY].address,
        .context_offset = symbols[SYMBOL_CONTEXT].address,
    };
    for (size_t i = 0; i < PERL_CATCHERS; i++)
        build->catchers[i] = function_of(&symbols[SYMBOL_CATCHERS + i]);
    for (size_t i = 0; i < PERL_CALLBACKS; i++)
        build->callbacks[i] = function_of(&symbols[SYMBOL_CALLBACKS + i]);
    for (size_t i = 0; i < ARRAY_LEN(releases) && releases[i].version <= version; i++)
        build->release = releases[i];
    if (symbols[SYMBOL_CONTEXT].is_found)
        thread_block_find(file, &build->block);
    return NULL;
}
