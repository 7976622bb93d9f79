#include "runtime/beam/attach.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/beam/schedulers.h"
#include "runtime/beam/shared_code.h"

#define READ_WORDS (8 * KIB)
#define MAX_MODULES (1 << 20)
#define MODULE_ENTRY_BYTES 16

/* From the instruction pointer, in Process. */
#define PROCESS_REDUCTIONS 24
#define TAG_PID 3

static bool read_globals(const struct runtime_target *target, struct beam_globals *globals)
{
    struct beam_range data = globals->build->data;
    uint64_t skipped = -data.start % sizeof(uint64_t);

    globals->count = (data.bytes - MIN(skipped, data.bytes)) / sizeof(uint64_t);
    globals->range = (struct beam_range){data.start + skipped + target->load_bias,
                                         globals->count * sizeof(uint64_t)};
    globals->words = xcalloc(globals->count + 1, sizeof(uint64_t));
    for (size_t i = 0; i < globals->count; i += READ_WORDS) {
        if (!target_read(target->memory, beam_global_address(globals, i), globals->words + i,
                         MIN(globals->count - i, READ_WORDS) * sizeof(uint64_t)))
            return false;
    }
    return true;
}

static bool is_atom(const struct beam_atoms *atoms, struct target_memory *memory, uint64_t term,
                    const char *expected)
{
    char text[32];

    return beam_atom_text(atoms, memory, term, text, sizeof(text)) && !strcmp(text, expected);
}

static bool find_atoms(const struct beam_globals *globals, struct beam_atoms *out)
{
    const size_t distance = (BEAM_TABLE_SEGMENTS - BEAM_TABLE_NAME) / sizeof(uint64_t);

    for (size_t i = 0; i + distance < globals->count; i++) {
        *out =
            (struct beam_atoms){globals->words[i + distance], globals->release->has_binary_atoms};
        if (globals->words[i] == globals->build->atom_table_name + globals->load_bias &&
            is_atom(out, globals->memory, BEAM_ATOM(0), "false") &&
            is_atom(out, globals->memory, BEAM_ATOM(1), "true"))
            return true;
    }
    return false;
}

/* They are static, and so have no symbol even in a file that exports all. */
static bool are_module_lists(const struct beam_globals *globals, const uint64_t *words)
{
    struct beam_module_list lists[BEAM_CODE_INDEXES];

    memcpy(lists, words, sizeof(lists));
    for (const struct beam_module_list *list = lists; list < lists + ARRAY_LEN(lists); list++) {
        if (!beam_is_allocated(globals, list->items) || !list->count ||
            list->count > list->capacity || list->capacity > MAX_MODULES ||
            list->last_found - list->items >= list->count * MODULE_ENTRY_BYTES)
            return false;
    }
    return true;
}

static uint64_t find_module_lists(const struct beam_globals *globals)
{
    const size_t size = BEAM_CODE_INDEXES * sizeof(struct beam_module_list) / sizeof(uint64_t);

    for (size_t i = 0; i + size <= globals->count; i++) {
        if (beam_is_allocated(globals, globals->words[i]) &&
            are_module_lists(globals, globals->words + i))
            return beam_global_address(globals, i);
    }
    return 0;
}

/* Gives 0 where they are not found. A module is then named only between two purges. */
static uint64_t find_module_tables(const struct beam_globals *globals)
{
    static const char wanted[] = "module_code";
    const size_t stride = BEAM_TABLE_BYTES / sizeof(uint64_t);

    for (size_t i = 0; i + BEAM_CODE_INDEXES * stride <= globals->count; i++) {
        const uint64_t *name = globals->words + i + BEAM_TABLE_NAME / sizeof(uint64_t);
        char text[sizeof(wanted)];

        if (*name - globals->load_bias < globals->build->data.start && *name &&
            name[stride] == *name && name[2 * stride] == *name &&
            beam_is_allocated(globals,
                              globals->words[i + BEAM_TABLE_SEGMENTS / sizeof(uint64_t)]) &&
            target_read(globals->memory, *name, text, sizeof(text)) &&
            !memcmp(text, wanted, sizeof(text)))
            return beam_global_address(globals, i);
    }
    return 0;
}

/* A process's first function is noted right before its current one. */
static bool is_code_purger(const struct beam_globals *globals, const struct beam_layout *layout,
                           const struct beam_atoms *atoms, uint64_t process)
{
    uint64_t first_module = process + layout->process_function - sizeof(struct beam_mfa);

    return beam_is_allocated(globals, process) &&
           (target_u64(globals->memory, process) & 0xf) == TAG_PID &&
           is_atom(atoms, globals->memory, target_u64(globals->memory, first_module),
                   "erts_code_purger");
}

static bool find_generation(const struct beam_globals *globals, const struct beam_atoms *atoms,
                            struct beam_layout *layout)
{
    struct beam_range candidates = beam_global_candidates(globals, globals->build->code_purger);

    for (size_t i = candidates.start; beam_range_holds(&candidates, i); i++) {
        layout->generation = globals->words[i] + layout->process_ip + PROCESS_REDUCTIONS;
        if (is_code_purger(globals, layout, atoms, globals->words[i]))
            return true;
    }
    return false;
}

static struct error *mismatch(const struct beam_globals *globals, const char *what)
{
    return error_new("its %s are not laid out as in OTP %u", what, globals->release->number);
}

/* Every list has modules once a few have been loaded, and by then all else has started. */
static struct error *learn(const struct beam_globals *globals, struct beam_layout *layout,
                           struct beam_modules *modules, bool *is_early)
{
    modules->lists = find_module_lists(globals);
    *is_early = !modules->lists;
    if (*is_early)
        return NULL;
    TRY(beam_schedulers_learn(globals, layout));
    TRY(beam_shared_code_learn(globals, layout, &modules->active_index));
    if (!find_atoms(globals, &modules->atoms))
        return mismatch(globals, "atoms");
    if (!find_generation(globals, &modules->atoms, layout))
        return mismatch(globals, "processes");
    modules->generation = layout->generation;
    modules->tables = find_module_tables(globals);
    modules->functions_offset = globals->release->module_functions;
    return beam_modules_are_readable(modules, globals->memory) ? NULL
                                                               : mismatch(globals, "modules");
}

struct error *beam_attach(const struct runtime_target *target, struct beam_layout *layout,
                          struct beam_modules *modules, bool *is_early)
{
    const struct beam_build *build = beam_build_of(target);
    struct beam_globals globals = {build, beam_release_find(build->release), target->memory,
                                   .load_bias = target->load_bias};

    if (!globals.release || build->data.bytes > BEAM_DATA_MAX_BYTES)
        return error_new("what was learned from its file is malformed");

    bool has_globals = read_globals(target, &globals);
    struct error *error = has_globals ? learn(&globals, layout, modules, is_early) : NULL;

    *is_early |= !has_globals;
    free(globals.words);
    return error;
}
