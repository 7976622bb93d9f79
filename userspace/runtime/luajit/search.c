/* One search goes breadth first from the roots, and names all that it meets of one chunk, or of the
 * C functions. It looks only into that chunk's closures, and so stays out of most of the heap. */
#include "runtime/luajit/search.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

#define KNOWN_MAX_BYTES (256 * KIB)
#define KNOWN_OVERHEAD_BYTES 48
#define MAX_OBJECTS 8192
#define MAX_DEPTH 6
#define TABLE_MAX_NODES 2048
#define TABLE_MAX_ITEMS 64
#define STACK_MAX_SLOTS 4096
#define ROOTS_BYTES 384 /* after the trace's base: the metatables of the basic types */
#define CHUNK_NAME_BYTES 512

struct table {
    uint8_t head[16];
    uint64_t items;
    uint64_t gray_list;
    uint64_t metatable;
    uint64_t nodes;
    uint32_t item_count;
    uint32_t node_mask;
};

struct node {
    uint64_t value;
    uint64_t key;
    uint64_t next;
};

struct upvalue {
    uint8_t head[32];
    uint64_t slot;
};

struct userdata {
    uint8_t head[32];
    uint64_t metatable;
};

struct known_name {
    bool is_final; /* it is that of the definition, or has been given out */
    char text[];
};

struct object {
    uint64_t address;
    enum luajit_type type;
    uint32_t depth;
    uint64_t module_name; /* for a table in package.loaded, its key */
};

struct run {
    const struct luajit_search *search;
    struct luajit_heap *heap;
    uint64_t chunk_name; /* 0 in a search for C functions */
    uint64_t wanted;
    bool is_done;
    uint32_t depth; /* of the object that is being looked into */
    VEC(struct object) queue;
    struct u64_map seen;
};

static uint64_t key_of(uint64_t object, uint32_t check, uint32_t id)
{
    return hash_combine(hash_combine(0, object), (uint64_t)check << 32 | id);
}

void luajit_known_names_free(struct luajit_known_names *known)
{
    U64_MAP_FOR_EACH(slot, &known->by_function)
        free(slot->value);
    u64_map_free(&known->by_function);
    *known = (struct luajit_known_names){0};
}

/* A name that has been given out stays, so that one function is not shown as two. */
static void learn(struct run *run, uint64_t key, const char *name, bool is_final)
{
    struct luajit_known_names *known = run->search->known;
    const struct known_name *old = u64_map_get(&known->by_function, key);

    if ((old && (old->is_final || !is_final)) ||
        (known->bytes > KNOWN_MAX_BYTES && key != run->wanted))
        return;

    struct known_name *added = xcalloc(1, sizeof(*added) + strlen(name) + 1);

    added->is_final = is_final;
    memcpy(added->text, name, strlen(name) + 1);
    free(u64_map_put(&known->by_function, key, added));
    known->bytes += KNOWN_OVERHEAD_BYTES + strlen(name);
    run->is_done |= key == run->wanted && (is_final || !run->chunk_name);
}

static void enqueue(struct run *run, uint64_t address, enum luajit_type type, uint64_t module_name)
{
    if (!luajit_may_be_object(address) || run->depth >= MAX_DEPTH ||
        run->queue.len == MAX_OBJECTS || u64_map_put(&run->seen, hash_combine(0, address), run))
        return;
    VEC_PUSH(&run->queue, (struct object){address, type, run->depth + 1, module_name});
}

/* Other keys are data, such as a route's path or a cache's hash. */
static bool read_identifier(struct run *run, uint64_t string, char out[LUAJIT_NAME_BYTES])
{
    if (!luajit_heap_string(run->heap, string, out, LUAJIT_NAME_BYTES) || isdigit((uint8_t)*out))
        return false;
    for (const char *letter = out; *letter; letter++) {
        if (!isalnum((uint8_t)*letter) && *letter != '_' && (uint8_t)*letter < 0x80)
            return false;
    }
    return *out;
}

/* A Lua function without upvalues ends where they would begin, perhaps at the end of the heap. */
static bool read_closure(struct run *run, uint64_t address, struct luajit_closure *out)
{
    if (!luajit_heap_object(run->heap, address, LUAJIT_CLOSURE, out,
                            offsetof(struct luajit_closure, c_function)))
        return false;
    out->c_function =
        luajit_heap_word(run->heap, address + offsetof(struct luajit_closure, c_function));
    return true;
}

static bool read_own_function(struct run *run, uint64_t address, struct luajit_function *out)
{
    return luajit_heap_word(run->heap, address + offsetof(struct luajit_prototype, chunk_name)) ==
               run->chunk_name &&
           luajit_function_read(run->heap, address, out);
}

/* Queues a value. Returns the key of its name if it is a function that this run names, or 0. */
static uint64_t meet(struct run *run, uint64_t value)
{
    uint64_t address = luajit_object(value, LUAJIT_CLOSURE);
    struct luajit_closure closure;
    struct luajit_function function;

    enqueue(run, luajit_object(value, LUAJIT_TABLE), LUAJIT_TABLE, 0);
    enqueue(run, luajit_object(value, LUAJIT_THREAD), LUAJIT_THREAD, 0);
    enqueue(run, luajit_object(value, LUAJIT_USERDATA), LUAJIT_USERDATA, 0);
    if (!address || !read_closure(run, address, &closure))
        return 0;
    if (closure.id != LUAJIT_ID_LUA) {
        if (run->chunk_name)
            return 0;

        struct runtime_frame frame = luajit_heap_c_frame(run->heap, 0, address, &closure);

        return key_of(frame.object, frame.check, closure.id);
    }
    if (!run->chunk_name ||
        !read_own_function(run, closure.bytecode - sizeof(function.prototype), &function))
        return 0;
    enqueue(run, function.address, LUAJIT_PROTOTYPE, 0);
    enqueue(run, address, LUAJIT_CLOSURE, 0);
    return key_of(function.address, function.mark, LUAJIT_ID_LUA);
}

/* These builtins return a function that no table holds. Its id comes just before theirs. */
static void learn_product(struct run *run, uint64_t value, const char *name)
{
    struct luajit_closure maker;

    if ((strcmp(name, "coroutine.wrap") != 0 && strcmp(name, "string.gmatch") != 0 &&
         strcmp(name, "ipairs") != 0) ||
        !read_closure(run, luajit_object(value, LUAJIT_CLOSURE), &maker) ||
        maker.id <= LUAJIT_ID_C + 1)
        return;

    AUTO_FREE char *product = xasprintf("{%s}", name);

    learn(run, key_of(0, 0, maker.id - 1U), product, false);
}

/* A C function has no file to tell it from its namesakes, so it gets its module's name. */
static void meet_field(struct run *run, const struct node *node, uint64_t module_name)
{
    uint64_t key = meet(run, node->value);
    char name[LUAJIT_NAME_BYTES];
    char module[LUAJIT_NAME_BYTES];

    if (!key || !read_identifier(run, luajit_object(node->key, LUAJIT_STRING), name))
        return;

    bool has_module =
        !run->chunk_name && luajit_heap_string(run->heap, module_name, module, sizeof(module));
    AUTO_FREE char *whole = has_module ? xasprintf("%s.%s", module, name) : xstrdup(name);

    learn(run, key, whole, false);
    learn_product(run, node->value, whole);
}

static bool read_node(struct run *run, const struct table *table, uint32_t index, struct node *out)
{
    return index <= table->node_mask && index < TABLE_MAX_NODES &&
           luajit_heap_read(run->heap, table->nodes + index * sizeof(*out), out, sizeof(*out));
}

static void look_into_table(struct run *run, const struct object *object)
{
    struct table table;
    struct node node;

    if (!luajit_heap_object(run->heap, object->address, LUAJIT_TABLE, &table, sizeof(table)))
        return;
    enqueue(run, table.metatable, LUAJIT_TABLE, 0);
    for (uint32_t i = 0; read_node(run, &table, i, &node); i++)
        meet_field(run, &node, object->module_name);
    for (uint32_t i = 0; i < MIN(table.item_count, TABLE_MAX_ITEMS); i++)
        meet(run, luajit_heap_word(run->heap, table.items + i * LUAJIT_SLOT_BYTES));
}

static void look_into_closure(struct run *run, uint64_t address)
{
    uint64_t upvalues = address + offsetof(struct luajit_closure, c_function);
    struct luajit_closure closure;
    struct luajit_function function;
    char name[LUAJIT_NAME_BYTES];

    if (!read_closure(run, address, &closure) ||
        !read_own_function(run, closure.bytecode - sizeof(function.prototype), &function))
        return;
    for (uint32_t i = 0; i < closure.upvalue_count; i++) {
        uint64_t pointer = luajit_heap_word(run->heap, upvalues + i * LUAJIT_SLOT_BYTES);
        struct upvalue upvalue;

        if (!luajit_heap_object(run->heap, pointer, LUAJIT_UPVALUE, &upvalue, sizeof(upvalue)))
            continue;

        uint64_t key = meet(run, luajit_heap_word(run->heap, upvalue.slot));

        if (key && luajit_function_upvalue_name(run->heap, &function, i, name))
            learn(run, key, name, false);
    }
}

static void meet_child(void *context, uint64_t child, const char *name)
{
    struct run *run = context;
    struct luajit_function function;

    if (!read_own_function(run, child, &function))
        return;
    if (name)
        learn(run, key_of(child, function.mark, LUAJIT_ID_LUA), name, true);
    enqueue(run, child, LUAJIT_PROTOTYPE, 0);
}

/* The saved top is as stale as the saved base, so all of the stack is looked at. What an ended call
 * has left there is met like any value, and names nothing by itself. */
static void look_into_thread(struct run *run, uint64_t address)
{
    struct luajit_thread thread;

    if (!luajit_heap_object(run->heap, address, LUAJIT_THREAD, &thread, sizeof(thread)))
        return;

    uint64_t count = MIN((thread.stack_end - thread.stack) / LUAJIT_SLOT_BYTES, STACK_MAX_SLOTS);

    for (uint64_t i = 0; i < count; i++)
        meet(run, luajit_heap_word(run->heap, thread.stack + i * LUAJIT_SLOT_BYTES));
}

static void look_into(struct run *run, struct object object)
{
    struct luajit_function function;
    struct userdata userdata;

    run->depth = object.depth;
    if (object.type == LUAJIT_TABLE)
        look_into_table(run, &object);
    else if (object.type == LUAJIT_CLOSURE)
        look_into_closure(run, object.address);
    else if (object.type == LUAJIT_THREAD)
        look_into_thread(run, object.address);
    else if (object.type == LUAJIT_PROTOTYPE && read_own_function(run, object.address, &function))
        luajit_function_each_child(run->heap, &function, meet_child, run);
    else if (luajit_heap_object(run->heap, object.address, LUAJIT_USERDATA, &userdata,
                                sizeof(userdata)))
        enqueue(run, userdata.metatable, LUAJIT_TABLE, 0);
}

static bool find_loaded_modules(struct run *run, uint64_t registry, struct table *out)
{
    struct table table;
    struct node node;
    char key[sizeof("_LOADED") + 1];

    if (!luajit_heap_object(run->heap, registry, LUAJIT_TABLE, &table, sizeof(table)))
        return false;
    for (uint32_t i = 0; read_node(run, &table, i, &node); i++) {
        uint64_t value = luajit_object(node.value, LUAJIT_TABLE);

        if (value &&
            luajit_heap_string(run->heap, luajit_object(node.key, LUAJIT_STRING), key,
                               sizeof(key)) &&
            !strcmp(key, "_LOADED"))
            return luajit_heap_object(run->heap, value, LUAJIT_TABLE, out, sizeof(*out));
    }
    return false;
}

/* Meets the module if it may be the chunk's, as "shop.cart" is that of "@lib/shop/cart.lua". One
 * that is a function is called "cart". */
static void meet_own_module(struct run *run, const struct node *node, const char *chunk_name)
{
    char path[LUAJIT_NAME_BYTES];

    if (!luajit_heap_string(run->heap, luajit_object(node->key, LUAJIT_STRING), path, sizeof(path)))
        return;
    for (char *dot = path; (dot = strchr(dot, '.'));)
        *dot = '/';

    uint64_t key = strstr(chunk_name, path) ? meet(run, node->value) : 0;

    if (key)
        learn(run, key, basename(path), false);
}

static void look_into_queued(struct run *run, size_t *next)
{
    while (*next < run->queue.len && !run->is_done && run->heap->steps_left)
        look_into(run, run->queue.items[(*next)++]);
    run->depth = 0;
}

/* Another module may hold the function under a name of its own, so its own module comes first. */
static void search_from_roots(struct run *run)
{
    const struct luajit_search *search = run->search;
    struct luajit_heap *heap = run->heap;
    uint64_t trace_base = search->global + search->layout->trace_base;
    uint64_t main_thread = luajit_heap_word(heap, search->global + LUAJIT_GLOBAL_MAIN_THREAD);
    uint64_t registry = luajit_object(
        luajit_heap_word(heap, search->global + LUAJIT_GLOBAL_REGISTRY), LUAJIT_TABLE);
    uint64_t globals =
        luajit_heap_word(heap, main_thread + offsetof(struct luajit_thread, globals));
    char chunk_name[CHUNK_NAME_BYTES] = "";
    struct table modules = {0};
    struct node node;
    size_t next = 0;

    find_loaded_modules(run, registry, &modules);
    if (luajit_heap_string(heap, run->chunk_name, chunk_name, sizeof(chunk_name))) {
        for (uint32_t i = 0; read_node(run, &modules, i, &node); i++)
            meet_own_module(run, &node, chunk_name);
        look_into_queued(run, &next);
        if (u64_map_get(&search->known->by_function, run->wanted))
            return;
    }
    enqueue(run, luajit_heap_word(heap, trace_base - LUAJIT_SLOT_BYTES), LUAJIT_THREAD, 0);
    enqueue(run, main_thread, LUAJIT_THREAD, 0);
    enqueue(run, globals, LUAJIT_TABLE, 0);
    for (uint32_t i = 0; read_node(run, &modules, i, &node); i++) {
        enqueue(run, luajit_object(node.value, LUAJIT_TABLE), LUAJIT_TABLE,
                luajit_object(node.key, LUAJIT_STRING));
    }
    enqueue(run, registry, LUAJIT_TABLE, 0);
    for (uint64_t offset = 0; !run->chunk_name && offset < ROOTS_BYTES; offset += LUAJIT_SLOT_BYTES)
        enqueue(run, luajit_heap_word(heap, trace_base + offset), LUAJIT_TABLE, 0);
    look_into_queued(run, &next);
}

static const char *find(const struct luajit_search *search, uint64_t chunk_name, uint64_t key)
{
    struct known_name *name = u64_map_get(&search->known->by_function, key);
    struct run run = {search, search->heap, chunk_name, .wanted = key};

    if (!name) {
        if (search->known->bytes > KNOWN_MAX_BYTES)
            luajit_known_names_free(search->known);
        search_from_roots(&run);
        learn(&run, key, "", false);
        VEC_FREE(&run.queue);
        u64_map_free(&run.seen);
        name = u64_map_get(&search->known->by_function, key);
    }
    name->is_final = true;
    return name->text;
}

const char *luajit_search_lua(const struct luajit_search *search,
                              const struct luajit_function *function)
{
    return find(search, function->prototype.chunk_name,
                key_of(function->address, function->mark, LUAJIT_ID_LUA));
}

const char *luajit_search_c(const struct luajit_search *search,
                            const struct runtime_frame *c_function)
{
    return find(
        search, 0,
        key_of(c_function->object, c_function->check, c_function->detail % LUAJIT_POSITION_LIMIT));
}
