#include "runtime/ruby/objects.h"

#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "base/memory.h"
#include "runtime/ruby/layout.h"

#define WORD sizeof(uint64_t)

#define FLAG_FROZEN 0x800
#define FLAG_INTERNED 0x20000000
#define STRING_MAX_BYTES (64 * KIB)

/* An operator's ID is its serial number. Any other has four more bits, and is larger than this. */
#define OPERATOR_MAX_ID 1024
#define ID_SCOPE_BITS 4
#define IDS_PER_ARRAY 512
#define ID_COUNT_MIN 1000 /* once Ruby has started */
#define ID_COUNT_MAX (1 << 28)
#define DATA_SEARCHED_BYTES (4 * MIB)

#define CLASS_BYTES 256 /* that are searched for its members */
#define CLASS_MAX_VARIABLES 512
#define VM_BYTES 2048 /* that are searched for the shapes */

struct hash_table {
    uint64_t head[4];
    uint64_t first;
    uint64_t end;
    uint64_t entries;
};

struct hash_entry {
    uint64_t hash; /* all ones where it was deleted */
    uint64_t key;
    uint64_t value;
};

struct shape {
    uint64_t children;
    uint64_t id;
    uint32_t variable_count;
    uint32_t capacity;
    uint8_t type;
    uint32_t parent;
};

#define SHAPE_ROOT 0
#define SHAPE_VARIABLE 1

struct variables {
    size_t count;
    struct hash_entry items[CLASS_MAX_VARIABLES];
};

/* Returns its type, or 0. */
static unsigned read_object(struct target_memory *memory, uint64_t address, struct ruby_object *out)
{
    if (address < ARCH_PAGE_BYTES || address % WORD ||
        !target_read(memory, address, out, sizeof(*out)))
        return 0;
    return out->flags & RUBY_TYPE_MASK;
}

static bool read_string(const struct ruby_objects *objects, struct target_memory *memory,
                        uint64_t string, uint64_t needed_flags, char out[RUNTIME_TEXT_BYTES])
{
    struct ruby_object object;

    if (read_object(memory, string, &object) != RUBY_TYPE_STRING || needed_flags & ~object.flags)
        return false;

    struct ruby_text text = ruby_string_text(&object, string, objects->release->has_small_slots);
    size_t len = MIN(text.len, RUNTIME_TEXT_BYTES - 1);

    if (text.len > STRING_MAX_BYTES)
        return false;
    out[len] = '\0';
    return !len || (target_read(memory, text.address, out, len) && strlen(out) == len);
}

/* Or 0. */
static uint64_t array_entry(const struct ruby_objects *objects, struct target_memory *memory,
                            uint64_t array, uint64_t index)
{
    struct ruby_object object;

    if (read_object(memory, array, &object) != RUBY_TYPE_ARRAY)
        return 0;

    uint64_t len = object.words[0];
    uint64_t entries = object.words[2];

    if (object.flags & RUBY_FLAG_EMBEDDING) {
        len = object.flags >> 15 & (objects->release->has_small_slots ? 0x03 : 0x7f);
        entries = array + offsetof(struct ruby_object, words);
    }
    return index < len ? target_u64(memory, entries + index * WORD) : 0;
}

/* A path may be an array of it and the real path. */
bool ruby_iseq_text(const struct ruby_objects *objects, struct target_memory *memory, uint64_t text,
                    char out[RUNTIME_TEXT_BYTES])
{
    struct ruby_object object;

    if (read_object(memory, text, &object) == RUBY_TYPE_ARRAY && (object.flags & FLAG_FROZEN))
        text = array_entry(objects, memory, text, 0);
    return read_string(objects, memory, text, FLAG_INTERNED, out);
}

uint64_t ruby_iseq_text_mark(const struct ruby_objects *objects, struct target_memory *memory,
                             uint64_t string)
{
    uint64_t tail[RUBY_TAIL_WORDS] = {0};
    struct ruby_object object;

    string = array_entry(objects, memory, string, 0) ?: string;
    if (!read_object(memory, string, &object))
        return 0;

    struct ruby_text text = ruby_string_text(&object, string, objects->release->has_small_slots);
    size_t len = MIN(text.len, sizeof(tail));

    if (len && !target_read(memory, text.address + text.len - len, tail, len))
        return 0;
    return ruby_text_mark(text.len, tail);
}

/* The table is an array of arrays, with a string and a symbol for each ID. */
bool ruby_id_name(const struct ruby_objects *objects, struct target_memory *memory, uint64_t id,
                  char out[RUNTIME_TEXT_BYTES])
{
    uint64_t serial = id > OPERATOR_MAX_ID ? id >> ID_SCOPE_BITS : id;
    uint64_t part =
        array_entry(objects, memory, target_u64(memory, objects->id_table), serial / IDS_PER_ARRAY);

    return read_string(objects, memory,
                       array_entry(objects, memory, part, serial % IDS_PER_ARRAY * 2), 0, out);
}

static bool id_is(const struct ruby_objects *objects, struct target_memory *memory, uint64_t id,
                  const char *name)
{
    char text[RUNTIME_TEXT_BYTES];

    return ruby_id_name(objects, memory, id, text) && !strcmp(text, name);
}

/* No file exports ruby_global_symbols. It is a count and two pointers, of which the second leads to
 * the table. The data ends with it and its like, so the search goes backwards. */
bool ruby_learn_ids(struct ruby_objects *objects, struct target_memory *memory,
                    struct ruby_range data)
{
    uint64_t words[ARCH_PAGE_BYTES / WORD];
    uint64_t end = (data.start + data.bytes) / WORD * WORD;
    uint64_t left = MIN(data.bytes, DATA_SEARCHED_BYTES) / WORD;

    while (left > 2) {
        size_t count = MIN(left, ARRAY_LEN(words));
        uint64_t start = end - count * WORD;

        if (!target_read(memory, start, words, count * WORD))
            return false;
        for (size_t i = count - 1; i >= 2; i--) {
            if (words[i - 2] < ID_COUNT_MIN || words[i - 2] > ID_COUNT_MAX ||
                words[i - 1] < ARCH_PAGE_BYTES || words[i] < ARCH_PAGE_BYTES)
                continue;
            objects->id_table = start + i * WORD;
            if (id_is(objects, memory, '+', "+"))
                return true;
        }
        left -= count - 2;
        end = start + 2 * WORD;
    }
    return false;
}

static bool list_table(struct target_memory *memory, const struct ruby_object *class,
                       struct variables *out)
{
    uint64_t address = target_u64(memory, class->words[1] + WORD);
    struct hash_table table;

    if (!address)
        return true;
    if (!target_read(memory, address, &table, sizeof(table)))
        return false;
    out->count = MIN(table.end - table.first, CLASS_MAX_VARIABLES);
    return !out->count || target_read(memory, table.entries + table.first * sizeof(*out->items),
                                      out->items, out->count * sizeof(*out->items));
}

/* Each shape adds at most one variable to its parent's. */
static bool list_shape(const struct ruby_objects *objects, struct target_memory *memory,
                       const struct ruby_object *class, struct variables *out)
{
    struct shape shape = {.parent = (uint32_t)(class->flags >> 32)};

    for (size_t seen = 0; seen < CLASS_MAX_VARIABLES; seen++) {
        if (!target_read(memory, objects->shapes + shape.parent * sizeof(shape), &shape,
                         sizeof(shape)))
            return false;
        if (shape.type == SHAPE_ROOT || shape.parent == UINT32_MAX)
            return true;
        if (shape.type == SHAPE_VARIABLE) {
            uint64_t slot = class->words[2] + (shape.variable_count - 1) * WORD;

            out->items[out->count++] = (struct hash_entry){0, shape.id, target_u64(memory, slot)};
        }
    }
    return false;
}

static bool list_variables(const struct ruby_objects *objects, struct target_memory *memory,
                           uint64_t address, struct variables *out)
{
    struct ruby_object class;

    out->count = 0;
    if (!read_object(memory, address, &class))
        return false;
    return objects->release->class_style == RUBY_CLASS_HAS_TABLE
               ? list_table(memory, &class, out)
               : list_shape(objects, memory, &class, out);
}

/* `key` is one of the two in struct ruby_objects. Gives 0 where the class has no such value. */
static bool read_hidden(const struct ruby_objects *objects, struct target_memory *memory,
                        uint64_t class, uint64_t key, uint64_t *out)
{
    struct variables variables;

    if (objects->release->class_style == RUBY_CLASS_HAS_MEMBERS)
        return target_read(memory, class + key, out, sizeof(*out));
    if (!list_variables(objects, memory, class, &variables))
        return false;
    *out = 0;
    for (size_t i = 0; i < variables.count; i++) {
        if (variables.items[i].key == key && variables.items[i].hash != UINT64_MAX)
            *out = variables.items[i].value;
    }
    return true;
}

static bool is_module(unsigned type)
{
    return type == RUBY_TYPE_CLASS || type == RUBY_TYPE_MODULE;
}

bool ruby_method_prefix(const struct ruby_objects *objects, struct target_memory *memory,
                        uint64_t class, char out[RUNTIME_TEXT_BYTES])
{
    const struct ruby_release *release = objects->release;
    uint64_t singleton_flag = release->major == 3 && release->minor < 4 ? 0x1000 : 0x2000;
    struct ruby_object object;
    unsigned type = read_object(memory, class, &object);
    uint64_t name;

    if (!is_module(type))
        return false;

    bool is_singleton = type == RUBY_TYPE_CLASS && (object.flags & singleton_flag);

    out[0] = '\0';
    if (is_singleton) {
        if (!read_hidden(objects, memory, class, objects->singleton_object, &class))
            return false;
        if (!is_module(read_object(memory, class, &object)))
            return true;
    }
    /* A dead class may outlast its name, as an iseq does its label. */
    if (!read_hidden(objects, memory, class, objects->class_name, &name) ||
        (name && !read_string(objects, memory, name, FLAG_FROZEN, out)))
        return false;

    /* One inside an anonymous module is called "#<Module:0x...>::Shelf". */
    size_t len = out[0] == '#' ? 0 : MIN(strlen(out), RUNTIME_TEXT_BYTES - 2);

    if (len)
        out[len++] = is_singleton ? '.' : '#';
    out[len] = '\0';
    return true;
}

static uint64_t find_variable(const struct ruby_objects *objects, struct target_memory *memory,
                              uint64_t class, const char *name)
{
    struct variables variables;

    if (!list_variables(objects, memory, class, &variables))
        return 0;
    for (size_t i = 0; i < variables.count; i++) {
        if (id_is(objects, memory, variables.items[i].key, name))
            return variables.items[i].key;
    }
    return 0;
}

static bool learn_variables(struct ruby_objects *objects, struct target_memory *memory,
                            uint64_t complex, uint64_t singleton)
{
    objects->class_name = find_variable(objects, memory, complex, "__classpath__");
    objects->singleton_object = find_variable(objects, memory, singleton, "__attached__");
    return objects->class_name && objects->singleton_object;
}

/* The VM points to the array of shapes, and next to that to its first. */
static bool learn_shapes(struct ruby_objects *objects, struct target_memory *memory, uint64_t vm,
                         uint64_t complex, uint64_t singleton)
{
    uint64_t words[VM_BYTES / WORD];

    if (!target_read(memory, vm, words, sizeof(words)))
        return false;
    for (size_t i = 1; i < ARRAY_LEN(words); i++) {
        objects->shapes = words[i];
        if (words[i] >= ARCH_PAGE_BYTES && words[i] == words[i - 1] &&
            learn_variables(objects, memory, complex, singleton))
            return true;
    }
    return false;
}

static void learn_members(struct ruby_objects *objects, struct target_memory *memory,
                          uint64_t complex, uint64_t singleton)
{
    char name[RUNTIME_TEXT_BYTES];

    objects->class_name = objects->singleton_object = 0;
    for (uint64_t at = offsetof(struct ruby_object, words); at < CLASS_BYTES; at += WORD) {
        if (!objects->singleton_object && target_u64(memory, singleton + at) == complex)
            objects->singleton_object = at;
        if (!objects->class_name &&
            read_string(objects, memory, target_u64(memory, complex + at), 0, name) &&
            !strcmp(name, "Complex"))
            objects->class_name = at;
        if (objects->class_name && objects->singleton_object)
            return;
    }
}

bool ruby_learn_classes(struct ruby_objects *objects, struct target_memory *memory, uint64_t vm,
                        uint64_t complex)
{
    uint64_t singleton = target_u64(memory, complex + offsetof(struct ruby_object, class));
    char prefix[RUNTIME_TEXT_BYTES];

    if (objects->release->class_style == RUBY_CLASS_HAS_TABLE)
        learn_variables(objects, memory, complex, singleton);
    else if (objects->release->class_style == RUBY_CLASS_HAS_SHAPE)
        learn_shapes(objects, memory, vm, complex, singleton);
    else
        learn_members(objects, memory, complex, singleton);
    return ruby_method_prefix(objects, memory, singleton, prefix) && !strcmp(prefix, "Complex.");
}
