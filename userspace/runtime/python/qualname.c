/* The compiler puts the qualified name beside the code, among the constants of the code around it.
 * For a nested function that code is still there, and is read. That of a module or a class is freed
 * once it has run, which leaves the function object's __qualname__. A program may change that, as
 * functools.wraps does, so it counts only where it is also the way by which the function was found,
 * and where nothing suggests that it is a copy of another function's.
 *
 * A frame leads to neither, so both are searched for from its globals. What the search skips costs
 * only a qualified name: each answer comes from an object that holds the very code. */
#include "runtime/python/qualname.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "runtime/python/dict.h"

#define KNOWN_SLOTS 256
#define TYPE_SLOTS 64
#define MAX_CLASS_DEPTH 3
#define MAX_WRAPPER_DEPTH 8
#define MAX_CODE_DEPTH 8

/* Import sets __file__ before a module runs. */
#define IMPORT_ENTRIES 12
#define FUNCTION_ENTRIES 32

/* A process that makes code without end gets this many reads for each frame, once it is in debt. */
#define SEARCH_MAX_READS 4096
#define DEBT_MAX_READS 200000
#define READS_EARNED 16

#define CO_OPTIMIZED 0x1 /* a function's code, and not a module's or a class's */
#define CO_NESTED 0x10
#define TPFLAGS_HEAPTYPE (1U << 9)
#define TPFLAGS_TYPE_SUBCLASS (1U << 31)
#define OP_LOAD_CONST 100
#define OP_MAKE_FUNCTION 132
#define OP_EXTENDED_ARG 144

struct python_qualname {
    uint64_t code;
    uint32_t check;
    char *text; /* or NULL, where there is none */
};

enum shape {
    SHAPE_OTHER,
    SHAPE_FUNCTION,
    SHAPE_CLASS,
    SHAPE_BOX,      /* it wraps the objects that follow its head */
    SHAPE_INSTANCE, /* it may wrap one in its __dict__, as lru_cache's does */
};

struct type {
    uint64_t address;
    enum shape shape;
    uint64_t extent; /* a box's number of objects, or the offset of an instance's __dict__ */
};

struct search {
    const struct python_reader *reader;
    const struct python_scope_offsets *at;
    uint64_t code;
    uint64_t name;
    uint64_t file;
    uint32_t first_line;
    bool is_nested;
    const char *bare;

    uint64_t module_name;
    bool is_thorough; /* it looks under all names, and not only under the code's */
    struct type types[TYPE_SLOTS];
    char path[RUNTIME_TEXT_BYTES]; /* the classes that the search is in, each with its dot */

    /* For nested code, that of the last function to start before it. */
    uint64_t outer_code;
    uint32_t outer_line;

    char found[RUNTIME_TEXT_BYTES];
    bool is_shared; /* something else holds the string that was found */

    /* While such a name is in doubt, the search is for another scope that defines the function. */
    const char *doubted;
};

static bool is_over(const struct search *search)
{
    const struct target_memory *memory = search->reader->memory;

    return *search->found || !memory->reads_left || memory->was_late;
}

static uint64_t word_at(const struct search *search, uint64_t address)
{
    return target_u64(search->reader->memory, address);
}

static bool read_type_name(const struct search *search, uint64_t type, char *out, size_t size)
{
    uint64_t text = word_at(search, type + search->reader->release->offsets.type_name);

    return target_string(search->reader->memory, text, out, size);
}

static struct type learn_type(const struct search *search, uint64_t address)
{
    static const struct {
        const char *name;
        enum shape shape;
        uint64_t extent;
    } built_in[] = {
        {"function", SHAPE_FUNCTION, 0}, {"cell", SHAPE_BOX, 1},     {"staticmethod", SHAPE_BOX, 1},
        {"classmethod", SHAPE_BOX, 1},   {"property", SHAPE_BOX, 3}, {"module", SHAPE_OTHER, 0},
    };
    uint64_t flags = word_at(search, address + search->at->type_flags);
    char name[16];

    if (flags & TPFLAGS_TYPE_SUBCLASS)
        return (struct type){address, SHAPE_CLASS, 0};
    if (!(flags & TPFLAGS_HEAPTYPE) && read_type_name(search, address, name, sizeof(name))) {
        for (size_t i = 0; i < ARRAY_LEN(built_in); i++) {
            if (!strcmp(name, built_in[i].name))
                return (struct type){address, built_in[i].shape, built_in[i].extent};
        }
    }

    uint64_t offset = word_at(search, address + search->at->type_dict_offset);

    return (struct type){address, (int64_t)offset > 0 ? SHAPE_INSTANCE : SHAPE_OTHER, offset};
}

static struct type type_of(struct search *search, uint64_t object)
{
    uint64_t address =
        object ? word_at(search, object + search->reader->release->offsets.object_type) : 0;
    struct type *type = &search->types[(address * PYTHON_ODD >> 40) % TYPE_SLOTS];

    if (type->address != address)
        *type = address ? learn_type(search, address) : (struct type){0};
    return *type;
}

static bool read_code(const struct search *search, uint64_t address, struct python_object *out)
{
    const struct python_reader *reader = search->reader;

    return python_read_object(reader, address, reader->release->offsets.code_lines,
                              PYTHON_TYPE_CODE, out);
}

static void consider_outer_code(struct search *search, uint64_t address)
{
    const struct python_offsets *at = &search->reader->release->offsets;
    struct python_object code;

    if (!read_code(search, address, &code) ||
        python_member(&code, at->code_file, 8) != search->file ||
        python_member(&code, search->at->code_flags, 4) & CO_NESTED)
        return;

    uint32_t line = (uint32_t)python_member(&code, at->code_first_line, 4);

    if (line <= search->first_line && line > search->outer_line) {
        search->outer_code = address;
        search->outer_line = line;
    }
}

static bool is_path_to(const struct search *search, const char *qualname)
{
    return text_starts_with(qualname, search->path) &&
           !strcmp(qualname + strlen(search->path), search->bare);
}

/* A dict that cannot be read in full, or that changes meanwhile, may hold `__wrapped__`. */
static bool may_be_wrapper(const struct search *search, uint64_t dict)
{
    AUTO_VEC struct python_entries entries = {0};
    AUTO_VEC struct python_entries again = {0};
    char key[RUNTIME_TEXT_BYTES];

    if (!dict)
        return false;
    if (!python_read_dict(search->reader, dict, &entries) || entries.len > FUNCTION_ENTRIES)
        return true;
    VEC_FOR_EACH(entry, &entries) {
        if (entry->key && (!python_read_string(search->reader, entry->key, key, NULL) ||
                           !strcmp(key, "__wrapped__")))
            return true;
    }
    return !python_read_dict(search->reader, dict, &again) || again.len != entries.len ||
           memcmp(again.items, entries.items, entries.len * sizeof(*entries.items)) != 0;
}

static void consider_own_function(struct search *search, uint64_t address,
                                  const struct python_object *function)
{
    const struct python_scope_offsets *at = search->at;
    uint64_t qualname = python_member(function, at->function_qualname, 8);
    uint64_t dict = python_member(function, at->function_dict, 8);
    char text[RUNTIME_TEXT_BYTES];

    if (!python_read_string(search->reader, qualname, text, NULL) || !is_path_to(search, text))
        return;

    /* The count comes before the dict: a wrapper has `__wrapped__` by the time that the function
     * from which it took the string can be freed. */
    search->is_shared = word_at(search, qualname) != 1;
    if (!may_be_wrapper(search, dict) && word_at(search, address + at->function_dict) == dict &&
        word_at(search, address + at->function_qualname) == qualname && !is_over(search))
        memcpy(search->found, text, sizeof(text));
}

static void visit_value(struct search *search, uint64_t address, unsigned depth);

static void visit_function(struct search *search, uint64_t address, unsigned depth)
{
    const struct python_scope_offsets *at = search->at;
    struct python_object function = {.len = MIN(at->function_bytes, sizeof(function.bytes))};
    AUTO_VEC struct python_entries attributes = {0};
    AUTO_VEC struct u64_list cells = {0};

    if (!target_read(search->reader->memory, address, function.bytes, function.len))
        return;

    uint64_t code = python_member(&function, at->function_code, 8);

    if (search->doubted) {
        if (code == search->code && !is_path_to(search, search->doubted))
            snprintf(search->found, sizeof(search->found), "%s", search->bare);
        return;
    }
    if (search->is_nested)
        consider_outer_code(search, code);
    else if (code == search->code)
        consider_own_function(search, address, &function);

    /* A decorator's wrapper keeps the function in one of these. */
    python_read_dict(search->reader, python_member(&function, at->function_dict, 8), &attributes);
    VEC_FOR_EACH(entry, &attributes)
        visit_value(search, entry->value, depth + 1);
    python_read_tuple(search->reader, python_member(&function, at->function_closure, 8), &cells);
    VEC_FOR_EACH(cell, &cells)
        visit_value(search, *cell, depth + 1);
}

/* Looks for functions in a value of a module or a class, and in what it wraps. */
static void visit_value(struct search *search, uint64_t address, unsigned depth)
{
    if (depth > MAX_WRAPPER_DEPTH || is_over(search))
        return;

    struct type type = type_of(search, address);
    uint64_t body = address + search->reader->release->offsets.object_type + sizeof(uint64_t);
    AUTO_VEC struct python_entries attributes = {0};

    if (type.shape == SHAPE_FUNCTION)
        visit_function(search, address, depth);
    for (uint64_t i = 0; type.shape == SHAPE_BOX && i < type.extent; i++)
        visit_value(search, word_at(search, body + i * sizeof(uint64_t)), depth + 1);
    if (type.shape == SHAPE_INSTANCE)
        python_read_dict(search->reader, word_at(search, address + type.extent), &attributes);

    /* Other attributes would lead all over the heap. */
    for (size_t i = 0; i < MIN(attributes.len, FUNCTION_ENTRIES); i++) {
        if (type_of(search, attributes.items[i].value).shape == SHAPE_FUNCTION)
            visit_value(search, attributes.items[i].value, depth + 1);
    }
}

static void visit_scope(struct search *search, const struct python_entries *scope, unsigned depth);

static void visit_class(struct search *search, uint64_t address, unsigned depth)
{
    AUTO_VEC struct python_entries scope = {0};
    size_t len = strlen(search->path);
    char name[RUNTIME_TEXT_BYTES];
    bool is_from_module = false;

    python_read_dict(search->reader, word_at(search, address + search->at->type_dict), &scope);

    /* Its __module__ is that very string, unless it was imported. */
    VEC_FOR_EACH(entry, &scope)
        is_from_module |= entry->value == search->module_name;
    if (!is_from_module || !read_type_name(search, address, name, sizeof(name)))
        return;
    if ((size_t)snprintf(search->path + len, sizeof(search->path) - len, "%s.", name) <
        sizeof(search->path) - len)
        visit_scope(search, &scope, depth);
    search->path[len] = '\0';
}

static void visit_scope(struct search *search, const struct python_entries *scope, unsigned depth)
{
    VEC_FOR_EACH(entry, scope) {
        if (search->is_thorough || entry->key == search->name)
            visit_value(search, entry->value, 0);
    }
    if (depth >= (search->is_thorough || search->doubted ? MAX_CLASS_DEPTH : 1))
        return;
    VEC_FOR_EACH(entry, scope) {
        if (!is_over(search) && type_of(search, entry->value).shape == SHAPE_CLASS)
            visit_class(search, entry->value, depth + 1);
    }
}

static void take_constant_name(struct search *search, uint64_t address)
{
    char text[RUNTIME_TEXT_BYTES];

    if (!python_read_string(search->reader, address, text, NULL))
        return;

    const char *dot = strrchr(text, '.');

    if (!strcmp(dot ? dot + 1 : text, search->bare))
        memcpy(search->found, text, sizeof(text));
}

/* A function is made by loading its code and its qualified name, and then MAKE_FUNCTION. */
static void visit_code(struct search *search, uint64_t address, unsigned depth)
{
    AUTO_BYTES struct bytes bytecode = {0};
    AUTO_VEC struct u64_list constants = {0};
    struct python_object code;
    uint64_t loaded[2] = {0};
    uint32_t argument = 0;

    if (depth > MAX_CODE_DEPTH || !read_code(search, address, &code) ||
        !python_read_bytes(search->reader, python_member(&code, search->at->code_bytecode, 8),
                           &bytecode))
        return;
    python_read_tuple(search->reader, python_member(&code, search->at->code_constants, 8),
                      &constants);
    for (size_t i = 0; i + 1 < bytecode.len && !is_over(search); i += 2) {
        uint8_t operation = bytecode.items[i];

        argument = argument << 8 | bytecode.items[i + 1];
        if (operation == OP_EXTENDED_ARG)
            continue;
        if (operation == OP_MAKE_FUNCTION && loaded[0] == search->code)
            take_constant_name(search, loaded[1]);
        else if (operation == OP_MAKE_FUNCTION && loaded[0])
            visit_code(search, loaded[0], depth + 1);
        loaded[0] = loaded[1];
        loaded[1] =
            operation == OP_LOAD_CONST && argument < constants.len ? constants.items[argument] : 0;
        argument = 0;
    }
}

/* Only code from a module's own file is qualified. Code that `exec` makes may be replaced by code
 * of another class with the same name, file and line, and a frame would not tell the two apart. */
static bool is_module_of(const struct search *search, const struct python_entries *globals,
                         const char *file)
{
    uint64_t own = python_find_entry(search->reader, globals, IMPORT_ENTRIES, "__file__");
    char text[RUNTIME_TEXT_BYTES];

    return own && python_read_string(search->reader, own, text, NULL) && !strcmp(text, file);
}

/* functools.wraps copies __qualname__ before it sets __wrapped__, and other code only copies. So a
 * shared name may be a copy. The scope that did define the function then holds it too, under its
 * bare name, and that is the name that it keeps. */
static void doubt_shared_name(struct search *search, const struct python_entries *globals)
{
    char name[RUNTIME_TEXT_BYTES];

    memcpy(name, search->found, sizeof(name));
    *search->found = '\0';
    search->is_thorough = false;
    search->doubted = name;
    visit_scope(search, globals, 0);
    search->doubted = NULL;
    if (!is_over(search))
        memcpy(search->found, name, sizeof(name));
}

static void run_search(struct search *search, uint64_t globals, const char *file)
{
    const struct python_offsets *at = &search->reader->release->offsets;
    AUTO_VEC struct python_entries scope = {0};
    struct python_object code;

    if (!read_code(search, search->code, &code))
        return;

    uint64_t flags = python_member(&code, search->at->code_flags, 4);

    if (flags & CO_OPTIMIZED)
        python_read_dict(search->reader, globals, &scope);
    if (!scope.len || !is_module_of(search, &scope, file))
        return;
    search->name = python_member(&code, at->code_name, 8);
    search->file = python_member(&code, at->code_file, 8);
    search->first_line = (uint32_t)python_member(&code, at->code_first_line, 4);
    search->is_nested = flags & CO_NESTED;
    search->module_name = scope.items[0].value;
    if (!search->is_nested)
        visit_scope(search, &scope, 0);
    search->is_thorough = true;
    visit_scope(search, &scope, 0);
    if (search->outer_code)
        visit_code(search, search->outer_code, 0);
    else if (search->is_shared && strchr(search->found, '.'))
        doubt_shared_name(search, &scope);
}

/* The search has a part of the operation's budget, so its failure costs no name. Returns false
 * where it should be tried again. */
static bool search_within_budget(struct python_qualnames *known, const struct python_reader *reader,
                                 uint64_t code, uint64_t globals, const struct runtime_line *line,
                                 char **out)
{
    struct target_memory memory = *reader->memory;
    size_t reads = memory.reads_left = MIN(memory.reads_left / 2, SEARCH_MAX_READS);
    size_t bytes = memory.bytes_left /= 2;
    struct python_reader limited = {&memory, reader->release, reader->types};
    struct search search = {
        .reader = &limited, .at = &reader->release->scopes, .code = code, .bare = line->function};

    run_search(&search, globals, line->file);
    reader->memory->reads_left -= reads - memory.reads_left;
    reader->memory->bytes_left -= bytes - memory.bytes_left;
    known->debt_reads += reads - memory.reads_left;
    *out = *search.found && strcmp(search.found, search.bare) != 0 ? xstrdup(search.found) : NULL;
    return *out || !memory.was_late;
}

void python_qualify(struct python_qualnames *known, const struct python_reader *reader,
                    const struct runtime_frame *frame, uint64_t globals, struct runtime_line *line)
{
    if (!known->slots)
        known->slots = xcalloc(KNOWN_SLOTS, sizeof(*known->slots));

    struct python_qualname *slot = &known->slots[(frame->object * PYTHON_ODD >> 40) % KNOWN_SLOTS];
    char *text;

    known->debt_reads -= MIN(known->debt_reads, READS_EARNED);
    if (slot->code != frame->object || slot->check != frame->check) {
        if (known->debt_reads > DEBT_MAX_READS ||
            !search_within_budget(known, reader, frame->object, globals, line, &text))
            return;
        free(slot->text);
        *slot = (struct python_qualname){frame->object, frame->check, text};
    }
    if (slot->text)
        snprintf(line->function, sizeof(line->function), "%s", slot->text);
}

void python_qualnames_free(struct python_qualnames *known)
{
    for (size_t i = 0; known->slots && i < KNOWN_SLOTS; i++)
        free(known->slots[i].text);
    free(known->slots);
    *known = (struct python_qualnames){0};
}
