/* Go changes the layout of its table without changing the magic number. So some functions from all
 * over the file are read as go_records.c expects them, and each part of the table is kept only if
 * it agrees with itself and with the other parts. A field that has moved fails in most functions.
 * A few may fail in a sound file, through damage or //line directives. */
#include "elf/go_table.h"

#include <stdlib.h>
#include <sys/param.h>

#define SAMPLE_COUNT 48

/* A check stands if at most one function in this many fails it. */
#define TOLERATED_ONE_IN 8

/* Larger functions are passed over, which bounds the work. */
#define SAMPLE_MAX_BYTES (8 * KIB)
#define SAMPLE_MAX_CALLS 16

/* The runtime and the packages that it needs come first, and have about 2,500 functions. */
#define RUNTIME_MAX_FUNCTIONS 8192

/* The compiler seldom inlines a longer function. */
#define INLINED_MAX_LINES 30

struct samples {
    struct go_table *table;
    size_t count;
    struct go_function functions[SAMPLE_COUNT];
};

enum verdict {
    SAYS_NOTHING,
    AGREES,
    DISAGREES,
};

typedef enum verdict check_function(struct go_table *table, const struct go_function *function);

static enum verdict verdict_of(bool agrees)
{
    return agrees ? AGREES : DISAGREES;
}

static enum verdict judge(const struct samples *samples, check_function *check)
{
    size_t counts[DISAGREES + 1] = {0};

    for (size_t i = 0; i < samples->count; i++) {
        counts[check(samples->table, &samples->functions[i])]++;
        if (counts[DISAGREES] * TOLERATED_ONE_IN > samples->count)
            return DISAGREES;
    }

    size_t judged = counts[AGREES] + counts[DISAGREES];

    return judged ? verdict_of(counts[DISAGREES] * TOLERATED_ONE_IN <= judged) : SAYS_NOTHING;
}

/* For what holds in most functions of a sound file, and in hardly any once a field has moved. */
static bool is_usual(const struct samples *samples, check_function *check)
{
    size_t counts[DISAGREES + 1] = {0};

    for (size_t i = 0; i < samples->count; i++)
        counts[check(samples->table, &samples->functions[i])]++;
    return counts[AGREES] * 3 >= counts[DISAGREES];
}

/* Returns whether the records give the functions' starts, and a name to each. */
static bool take_samples(struct samples *samples)
{
    uint64_t function_count = samples->table->module.header.function_count;
    size_t tried = MIN(function_count, SAMPLE_COUNT);
    size_t failed = 0;

    for (size_t i = 0; i < tried; i++) {
        struct go_function *function = &samples->functions[samples->count];

        if (!go_table_function(samples->table, (uint32_t)(function_count * i / tried), function) ||
            (samples->count && function->name == function[-1].name))
            failed++;
        else if (function->end - function->start <= SAMPLE_MAX_BYTES)
            samples->count++;
    }
    return failed * TOLERATED_ONE_IN <= tried;
}

/* Each of a function's tables of values ends with its code. This one is told to go on if it can. */
static uint64_t end_of_values(struct go_table *table, const struct go_function *function,
                              uint32_t values)
{
    struct go_values at = go_values_begin(table, function, values);

    for (at.limit += values != 0; go_values_next(table, &at);)
        continue;
    return at.end;
}

static bool covers_code(struct go_table *table, const struct go_function *function, uint32_t values)
{
    uint64_t end = end_of_values(table, function, values);

    return end > function->start && end <= function->end;
}

/* A C function that Go's linker has placed has a name and nothing else. */
static bool is_foreign(const struct go_function *function)
{
    return !function->frame_sizes && !function->files && !function->lines;
}

static enum verdict check_record_size(struct go_table *table, const struct go_function *function)
{
    (void)table;
    return verdict_of(function->fills_record);
}

/* A frame is empty at the function's first instruction, and is made of whole words. */
static enum verdict check_frame_sizes(struct go_table *table, const struct go_function *function)
{
    if (is_foreign(function))
        return SAYS_NOTHING;
    for (struct go_values size = go_values_begin(table, function, function->frame_sizes);
         go_values_next(table, &size);) {
        if (size.value < 0 || size.value % 8 || (size.start == function->start && size.value))
            return DISAGREES;
    }
    return verdict_of(covers_code(table, function, function->frame_sizes));
}

static bool has_start_lines(const struct go_table *table)
{
    return table->module.header.magic == GO_MAGIC_1_20;
}

static enum verdict check_lines(struct go_table *table, const struct go_function *function)
{
    char name[ELF_NAME_MAX_BYTES];

    if (is_foreign(function))
        return SAYS_NOTHING;
    for (struct go_values file = go_values_begin(table, function, function->files);
         go_values_next(table, &file);) {
        go_table_filename(table, function, file.value, name);
        if (!name[0])
            return DISAGREES;
    }
    for (struct go_values line = go_values_begin(table, function, function->lines);
         go_values_next(table, &line);) {
        if (line.value <= 0)
            return DISAGREES;
    }
    return verdict_of(covers_code(table, function, function->lines) &&
                      end_of_values(table, function, function->lines) ==
                          end_of_values(table, function, function->files));
}

/* Most functions begin with a check of the stack, which has the line of their declaration. */
static enum verdict check_start_line(struct go_table *table, const struct go_function *function)
{
    if (is_foreign(function) || !has_start_lines(table))
        return SAYS_NOTHING;
    return verdict_of(go_value_at(table, function, function->lines, function->start) ==
                      (int64_t)function->start_line);
}

static enum verdict check_flags(struct go_table *table, const struct go_function *function)
{
    if (is_foreign(function))
        return SAYS_NOTHING;
    return verdict_of(go_table_is_assembly_source(table, function) ? function->flags & GO_ASSEMBLY
                                                                   : !function->flags);
}

/* Two functions of the runtime's assembly have one flag each. A compiled wrapper of the same name
 * comes later in the list. */
static enum verdict check_known_flags(struct go_table *table)
{
    struct {
        const char *name;
        uint32_t flags;
        bool is_found;
    } known[] = {{"runtime.mcall", GO_ASSEMBLY | GO_WRITES_SP, false},
                 {"runtime.goexit", GO_ASSEMBLY | GO_TOP_FRAME, false}};
    uint64_t count = MIN(table->module.header.function_count, RUNTIME_MAX_FUNCTIONS);
    size_t found = 0;

    for (uint32_t index = 0; index < count && found < ARRAY_LEN(known); index++) {
        for (size_t i = 0; i < ARRAY_LEN(known); i++) {
            struct go_function function;

            if (known[i].is_found || !go_table_is_named(table, index, known[i].name))
                continue;
            if (!go_table_function(table, index, &function) || function.flags != known[i].flags)
                return DISAGREES;
            known[i].is_found = true;
            found++;
        }
    }
    return found == ARRAY_LEN(known) ? AGREES : SAYS_NOTHING;
}

/* A module that is linked to a shared runtime has none of the known functions. */
static bool are_flags_sound(const struct samples *samples, bool has_files)
{
    enum verdict known = check_known_flags(samples->table);

    return known == SAYS_NOTHING ? has_files && judge(samples, check_flags) == AGREES
                                 : known == AGREES;
}

static bool next_inlined(struct go_table *table, struct go_values *index)
{
    while (go_values_next(table, index)) {
        if (index->value >= 0)
            return true;
    }
    return false;
}

/* A function has both its tree and its indexes into it, or neither, and then only one file. */
static enum verdict check_inlining(struct go_table *table, const struct go_function *function)
{
    struct go_values file = go_values_begin(table, function, function->files);
    struct go_values index = go_values_begin(table, function, function->inline_indexes);

    if (function->has_inline_tree)
        return verdict_of(next_inlined(table, &index) &&
                          end_of_values(table, function, function->inline_indexes) ==
                              end_of_values(table, function, function->lines));
    go_values_next(table, &file);
    return verdict_of(!function->inline_indexes && (!go_values_next(table, &file) ||
                                                    go_table_is_assembly_source(table, function)));
}

static enum verdict check_inline_tree(struct go_table *table, const struct go_function *function)
{
    struct go_values index = go_values_begin(table, function, function->inline_indexes);
    struct go_inlined_call call;
    size_t count = 0;

    for (; count < SAMPLE_MAX_CALLS && next_inlined(table, &index); count++) {
        if (!go_table_inlined_call(table, function, (uint32_t)index.value, &call))
            return DISAGREES;
    }
    return count ? AGREES : SAYS_NOTHING;
}

/* Zeros are a valid name and a valid call site, but rare ones. */
static enum verdict check_first_call(struct go_table *table, const struct go_function *function)
{
    struct go_values index = go_values_begin(table, function, function->inline_indexes);
    struct go_inlined_call call;

    if (!next_inlined(table, &index))
        return SAYS_NOTHING;

    int32_t line = go_value_at(table, function, function->lines, index.start);

    return verdict_of(
        go_table_inlined_call(table, function, (uint32_t)index.value, &call) && call.name &&
        call.call_site > function->start &&
        (!has_start_lines(table) || (uint32_t)line - call.start_line < INLINED_MAX_LINES));
}

/* The trees count from `gofunc`, which is whichever word of `moduledata` makes sense of them. */
static bool find_inline_trees(const struct samples *samples)
{
    struct go_table *table = samples->table;

    for (size_t i = 0; i < GO_MODULE_WORDS; i++) {
        table->function_data_address = table->module.words[i];
        if (elf_file_range_at(table->file, table->function_data_address).size_bytes &&
            judge(samples, check_inline_tree) == AGREES && is_usual(samples, check_first_call))
            return true;
    }
    table->function_data_address = 0;
    /* The compiler may have been told not to inline. */
    return judge(samples, check_inline_tree) == SAYS_NOTHING;
}

static uint32_t find_lost_parts(const struct samples *samples)
{
    bool has_lists = judge(samples, check_record_size) == AGREES;
    bool has_lines = judge(samples, check_lines) == AGREES && is_usual(samples, check_start_line);
    uint32_t lost = has_lines ? 0 : GO_LINES;

    if (judge(samples, check_frame_sizes) != AGREES)
        lost |= GO_FRAME_SIZES;
    if (!are_flags_sound(samples, has_lines))
        lost |= GO_FLAGS;
    if (!has_lists || !has_lines || judge(samples, check_inlining) != AGREES ||
        !find_inline_trees(samples))
        lost |= GO_INLINED_CALLS;
    return lost;
}

struct go_table *go_table_open(const struct elf_file *file)
{
    struct go_module module;

    if (!go_module_find(file, &module))
        return NULL;

    AUTO_GO_TABLE struct go_table *table = xcalloc(1, sizeof(*table));
    struct samples samples = {.table = table};

    table->file = file;
    table->module = module;
    if (!take_samples(&samples))
        return NULL;
    table->lost_parts = find_lost_parts(&samples);
    /* Only flags or files tell compiled code from assembly, whose arguments are elsewhere. */
    return table->lost_parts & GO_FLAGS && table->lost_parts & GO_LINES ? NULL : TAKE(table);
}

void go_table_close(struct go_table **table)
{
    free(TAKE(*table));
}

struct error *go_table_fault(const struct go_table *table, const struct elf_file *file)
{
    if (!table) {
        return file->is_64_bit && !file->is_debug_only && go_module_is_present(file)
                   ? error_new("its Go function table is older than Go 1.18 or has an unknown "
                               "layout, so only symbols name its functions")
                   : NULL;
    }
    if (!table->lost_parts)
        return NULL;

    bool loses_names = table->lost_parts & GO_INLINED_CALLS;
    bool loses_stacks = table->lost_parts & (GO_FRAME_SIZES | GO_FLAGS);

    return error_new("its Go function table has an unknown layout, so %s%s%s",
                     loses_names ? "its frames lack inlined calls and lines" : "",
                     loses_names && loses_stacks ? ", and " : "",
                     loses_stacks ? "its stacks are truncated" : "");
}
