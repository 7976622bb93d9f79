#include "runtime/python/build.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/symbols.h"

#define LOOP_NAME "_PyEval_EvalFrameDefault"
#define DEBUG_OFFSETS_COOKIE "xdebugpy"
#define DEBUG_OFFSETS_MAX_WORDS 128
#define LEVEL_CANDIDATE 0xc

static const struct python_release releases[] = {
#include "runtime/python/layouts.inc"
};

/* Where a file does not state its version, as before 3.11, what each one added tells it. The type
 * objects then confirm the layout in the process. */
#define SYMBOLS(X)                                                                                 \
    X(INITIALIZE, "Py_Initialize")                                                                 \
    X(LOOP, LOOP_NAME)                                                                             \
    X(RUNTIME, "_PyRuntime")                                                                       \
    X(CODE_TYPE, "PyCode_Type")                                                                    \
    X(FRAME_TYPE, "PyFrame_Type")                                                                  \
    X(STRING_TYPE, "PyUnicode_Type")                                                               \
    X(BYTES_TYPE, "PyBytes_Type")                                                                  \
    X(VERSION, "Py_Version")                                                                       \
    X(SINCE_3_12, "_PyTypeAlias_Type")                                                             \
    X(SINCE_3_11, "PyFrame_GetLasti")                                                              \
    X(SINCE_3_10, "Py_NewRef")                                                                     \
    X(SINCE_3_9, "PyFrame_GetBack")                                                                \
    X(SINCE_3_8, "PyConfig_Read")                                                                  \
    X(FREE_THREADED, "_Py_DecRefShared")                                                           \
    X(DEBUG, "_Py_NegativeRefcount")                                                               \
    X(TRACE_REFS, "PyModule_Create2TraceRefs")

enum symbol {
#define X(id, text) SYMBOL_##id,
    SYMBOLS(X)
#undef X
    SYMBOL_COUNT
};

/* A linker drops Py_Version from a program that does not export it. From 3.13 the head of
 * _PyRuntime has the version too. */
static uint32_t read_stated_version(const struct elf_file *file,
                                    const struct wanted_symbol *symbols)
{
    uint64_t words[2] = {0};

    if (symbols[SYMBOL_VERSION].is_found &&
        runtime_read_file(file, symbols[SYMBOL_VERSION].address, words, sizeof(uint32_t)))
        return (uint32_t)words[0];
    if (symbols[SYMBOL_RUNTIME].is_found &&
        runtime_read_file(file, symbols[SYMBOL_RUNTIME].address, words, sizeof(words)) &&
        !memcmp(words, DEBUG_OFFSETS_COOKIE, sizeof(words[0])))
        return (uint32_t)words[1];
    return 0;
}

/* In the form of PY_VERSION_HEX, or 0. */
static uint64_t find_version(const struct elf_file *file, const struct wanted_symbol *symbols,
                             char text[RUNTIME_VERSION_BYTES])
{
    uint32_t version = read_stated_version(file, symbols);

    if (version) {
        snprintf(text, RUNTIME_VERSION_BYTES, "%u.%u.%u", version >> 24, version >> 16 & 0xff,
                 version >> 8 & 0xff);
        return version;
    }
    for (unsigned symbol = SYMBOL_SINCE_3_12; symbol <= SYMBOL_SINCE_3_8; symbol++) {
        unsigned minor = 12 - (symbol - SYMBOL_SINCE_3_12);

        if (symbols[symbol].is_found) {
            snprintf(text, RUNTIME_VERSION_BYTES, "3.%u", minor);
            return 3 << 24 | minor << 16 | LEVEL_CANDIDATE << 4;
        }
    }
    return 0;
}

static struct error *find_release(uint64_t version, bool is_free_threaded,
                                  struct python_release *out)
{
    unsigned oldest = UINT8_MAX;
    unsigned newest = 0;

    for (size_t i = 0; i < ARRAY_LEN(releases); i++) {
        if (releases[i].is_free_threaded != is_free_threaded)
            continue;
        oldest = MIN(oldest, releases[i].minor);
        newest = MAX(newest, releases[i].minor);
        if (version >> 16 != (3U << 8 | releases[i].minor))
            continue;
        if ((version >> 4 & 0xf) < LEVEL_CANDIDATE)
            return error_new("alpha and beta releases are not supported");
        *out = releases[i];
        return NULL;
    }
    return error_new("%sonly 3.%u to 3.%u are supported",
                     is_free_threaded ? "of free-threaded builds, " : "", oldest, newest);
}

/* _Py_DebugOffsets opens _PyRuntime, and the file holds its values. */
static struct error *read_published(const struct elf_file *file, uint64_t version,
                                    struct python_build *build)
{
    struct python_release *release = &build->release;
    uint64_t words[DEBUG_OFFSETS_MAX_WORDS];

    if (!runtime_read_file(file, build->runtime_address, words, sizeof(words)) ||
        memcmp(words, DEBUG_OFFSETS_COOKIE, sizeof(words[0])) || words[1] != version ||
        words[2] != release->is_free_threaded)
        return error_new("its _Py_DebugOffsets is missing or damaged");

    uint64_t all = 0;

#define X(name)                                                                                    \
    if (release->published.name) {                                                                 \
        all |= words[release->published.name / sizeof(words[0])];                                  \
        release->offsets.name = (uint16_t)words[release->published.name / sizeof(words[0])];       \
    }
    PYTHON_OFFSETS(X)
#undef X
    return all > UINT16_MAX ? error_new("its _Py_DebugOffsets is missing or damaged") : NULL;
}

struct error *python_build_layout(const struct python_build *build, uint64_t load_bias,
                                  struct python_layout *out)
{
    const struct python_release *release = &build->release;
    const struct python_offsets *at = &release->offsets;
    size_t word = sizeof(uint64_t);
    size_t thread_bytes = MAX(MAX(at->thread_id, at->thread_frame), at->thread_next) + word;
    size_t frame_bytes =
        MAX(MAX(MAX(at->frame_previous, at->frame_code), at->frame_instruction) + word,
            MAX(at->frame_globals + word, at->frame_entry_mark + 1U));
    size_t code_start = MIN(MIN(at->code_file, at->code_name), at->code_lines);
    size_t code_end = MAX(MAX(at->code_file, at->code_name), at->code_lines) + word;

    if (thread_bytes > PYTHON_THREAD_MAX_BYTES || frame_bytes > PYTHON_FRAME_MAX_BYTES ||
        at->code_first_line + PYTHON_CODE_BYTES > PYTHON_CODE_MAX_END ||
        code_start <= at->code_first_line ||
        (at->code_version &&
         (at->code_version <= at->code_first_line || at->code_version >= code_start)) ||
        at->string_ascii_data > PYTHON_STRING_MAX_BYTES ||
        at->string_hash + word > at->string_ascii_data ||
        at->string_state >= at->string_ascii_data ||
        at->string_len + word > at->string_ascii_data ||
        code_end > at->code_first_line / word * word + PYTHON_CODE_BYTES)
        return error_new("its structures are not laid out as those of 3.%u", release->minor);
    *out = (struct python_layout){
        .loop_start = load_bias + build->loop.ranges[0].start,
        .interpreters = load_bias + build->runtime_address + at->runtime_interpreters,
        .statics = python_statics_of(build, load_bias),
        .offsets = *at,
        .thread_bytes = (uint16_t)thread_bytes,
        .frame_bytes = (uint16_t)frame_bytes,
        .frames = release->fence_owner   ? PYTHON_FRAMES_FENCED
                  : at->frame_entry_mark ? PYTHON_FRAMES_FLAGGED
                                         : PYTHON_FRAMES_OBJECTS,
        .fence_owner = release->fence_owner,
        .entry_mask = at->frame_entry_mark && !release->fence_owner,
        .string_kind_bit = release->string_kind_bit,
        .string_ascii_bit = release->string_ascii_bit,
        .has_cframe = release->has_cframe,
    };
    return NULL;
}

struct error *python_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct python_build *build = (struct python_build *)out->facts;
    struct python_layout layout;
    struct wanted_symbol symbols[SYMBOL_COUNT] = {
#define X(id, text) {.name = (text)},
        SYMBOLS(X)
#undef X
    };

    runtime_find_symbols(file, symbols, SYMBOL_COUNT);
    /* A linker may drop the first from a program that starts CPython by another function. */
    out->is_present = symbols[SYMBOL_INITIALIZE].is_found || symbols[SYMBOL_LOOP].is_found;
    if (!out->is_present)
        return NULL;

    uint64_t version = find_version(file, symbols, out->version);
    bool is_free_threaded = symbols[SYMBOL_FREE_THREADED].is_found;

    TRY(find_release(version, is_free_threaded, &build->release));
    if (!file->is_64_bit)
        return error_new("32-bit builds are not supported");
    if (symbols[SYMBOL_DEBUG].is_found || symbols[SYMBOL_TRACE_REFS].is_found)
        return error_new("debug builds are not supported");
    if (!symbols[SYMBOL_RUNTIME].is_found || !symbols[SYMBOL_LOOP].is_found)
        return error_new("it has no symbol for _PyRuntime or for " LOOP_NAME);
    build->runtime_address = symbols[SYMBOL_RUNTIME].address;
    build->runtime_bytes = symbols[SYMBOL_RUNTIME].size;
    build->types = (struct python_type_addresses){
        symbols[SYMBOL_CODE_TYPE].address, symbols[SYMBOL_FRAME_TYPE].address,
        symbols[SYMBOL_STRING_TYPE].address, symbols[SYMBOL_BYTES_TYPE].address};
    if (build->release.published.thread_id)
        TRY(read_published(file, version, build));
    loop_code_find(file, LOOP_NAME, &build->loop);
    return python_build_layout(build, 0, &layout);
}
