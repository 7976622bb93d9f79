/* A made-up CPython process, laid out as any release, for the tests of its walker and names. */
#pragma once

#include "checks.h"

#include "runtime/python/build.h"
#include "runtime/python/code.h"
#include "runtime/python/lines.h"
#include "unwind/replay.h"

#define BASE 0x7f0000000000ULL
#define THREAD_POINTER (BASE + 64)
#define DEPTH 12
#define SEED 0x5eed5eed5eedULL

static const struct python_release releases[] = {
#include "runtime/python/layouts.inc"
};

struct world {
    uint8_t bytes[48 * KIB];
    size_t used;
    struct runtime_file file;
    struct target_memory memory;
    struct runtime_target target;
    struct runtime_attachment attachment;
    struct python_process process;
    uint64_t sampled_ip;
    uint64_t codes[DEPTH];  /* outermost first */
    uint64_t frames[DEPTH]; /* likewise */
};

static inline void free_world(struct world **world)
{
    python_qualnames_free(&(*world)->process.qualnames);
    free(*world);
}

#define AUTO_WORLD __attribute__((cleanup(free_world)))

static inline bool read_world(void *context, uint64_t address, void *out, size_t len)
{
    const struct world *world = context;

    if (address - BASE > sizeof(world->bytes) || len > sizeof(world->bytes) - (address - BASE))
        return false;
    memcpy(out, world->bytes + (address - BASE), len);
    return true;
}

static inline void put(struct world *world, uint64_t address, uint64_t value, size_t size)
{
    memcpy(world->bytes + (address - BASE), &value, size);
}

static inline uint64_t allocate(struct world *world, size_t size)
{
    world->used += size;
    assert_true(world->used <= sizeof(world->bytes));
    return BASE + world->used - size;
}

static inline const struct python_release *release_of(const struct world *world)
{
    return &python_build_of(&world->target)->release;
}

static inline uint64_t new_object(struct world *world, const char *type_name, size_t size)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t type = allocate(world, 56);
    uint64_t object = allocate(world, size);

    put(world, type + at->type_name, type + 48, 8);
    put(world, type + 48, 0, 8);
    memcpy(world->bytes + (type + 48 - BASE), type_name, strlen(type_name) + 1);
    put(world, object + at->object_local_count, 1, 4);
    put(world, object + at->object_type, type, 8);
    return object;
}

static inline uint64_t new_string(struct world *world, char letter)
{
    const struct python_release *release = release_of(world);
    const struct python_offsets *at = &release->offsets;
    uint64_t string = new_object(world, "str", 64);

    put(world, string + at->string_len, 1, 8);
    put(world, string + at->string_hash, (uint64_t)letter, 8);
    put(world, string + at->string_state,
        1U << release->string_kind_bit | 1U << release->string_compact_bit |
            1U << release->string_ascii_bit,
        2);
    put(world, string + at->string_ascii_data, (uint64_t)letter, 1);
    return string;
}

static inline uint64_t new_code(struct world *world, char name)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t code = new_object(world, "code", 232);
    uint64_t table = new_object(world, "bytes", 64);

    put(world, table + at->bytes_len, 16, 8);
    put(world, code + at->code_first_line, 7, 4);
    put(world, code + at->code_name, new_string(world, name), 8);
    put(world, code + at->code_file, new_string(world, '/'), 8);
    put(world, code + at->code_lines, table, 8);
    return code;
}

struct member {
    const char *name;
    uint64_t offset;
};

static inline uint64_t new_text(struct world *world, const char *text)
{
    uint64_t address = allocate(world, 32);

    memcpy(world->bytes + (address - BASE), text, strlen(text) + 1);
    return address;
}

/* Returns its address in the file. */
static inline uint64_t new_type(struct world *world, const char *name, uint64_t bytes,
                                const struct member *members, size_t count)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t type = allocate(world, 304);
    uint64_t table = allocate(world, (count + 1) * 40);

    put(world, type + at->type_name, new_text(world, name), 8);
    put(world, type + at->type_bytes, bytes, 8);
    put(world, type + at->type_members, table, 8);
    for (size_t i = 0; i < count; i++) {
        put(world, table + i * 40, new_text(world, members[i].name), 8);
        put(world, table + i * 40 + 16, members[i].offset, 8);
    }
    return type - BASE;
}

static inline struct python_type_addresses new_types(struct world *world)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    const struct python_scope_offsets *scopes = &release_of(world)->scopes;
    const struct member code[] = {
        {"co_name", at->code_name},           {"co_qualname", at->code_name},
        {"co_lnotab", at->code_lines},        {"co_linetable", at->code_lines},
        {"co_filename", at->code_file},       {"co_firstlineno", at->code_first_line},
        {"co_flags", scopes->code_flags},     {"co_code", scopes->code_bytecode},
        {"co_consts", scopes->code_constants}};
    const struct member frame[] = {{"f_back", at->frame_previous},
                                   {"f_code", at->frame_code},
                                   {"f_globals", at->frame_globals},
                                   {"f_lasti", at->frame_instruction}};

    return (struct python_type_addresses){
        new_type(world, "code", at->code_instructions, code, ARRAY_LEN(code)),
        new_type(world, "frame", release_of(world)->frame_object_bytes, frame, ARRAY_LEN(frame)),
        new_type(world, "str", at->string_wide_data + 8U, NULL, 0),
        new_type(world, "bytes", at->bytes_data + 1U, NULL, 0)};
}

static inline uint64_t new_frame(struct world *world, uint64_t previous, uint64_t code,
                                 uint8_t mark)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t frame = allocate(world, PYTHON_FRAME_MAX_BYTES);

    put(world, frame + at->frame_entry_mark, mark, 1);
    put(world, frame + at->frame_previous, previous, 8);
    put(world, frame + at->frame_code, code, 8);
    if (at->code_instructions)
        put(world, frame + at->frame_instruction, code + at->code_instructions, 8);
    return frame;
}

static inline uint64_t new_thread(struct world *world, uint64_t interpreter, uint64_t id,
                                  uint64_t frame, uint64_t next)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t thread = allocate(world, PYTHON_THREAD_MAX_BYTES);
    uint64_t cframe = allocate(world, 32);

    put(world, cframe + at->cframe_frame, frame, 8);
    put(world, thread + at->thread_frame, release_of(world)->has_cframe ? cframe : frame, 8);
    put(world, thread + at->thread_id, id, 8);
    put(world, thread + at->thread_interpreter, interpreter, 8);
    put(world, thread + at->thread_next, next, 8);
    return thread;
}

static inline void renew_limits(struct world *world)
{
    world->memory.bytes_left = MIB;
    world->memory.reads_left = 200;
}

/* Every fourth frame starts a call of the loop. The sampled thread is the second in the list. */
static inline struct world *new_world(const struct python_release *release, bool has_slot)
{
    struct world *world = xcalloc(1, sizeof(*world));
    const struct python_offsets *at = &release->offsets;
    uint64_t frame = 0;

    world->used = 2 * KIB;
    world->memory = (struct target_memory){.read = read_world, .context = world};
    world->target = (struct runtime_target){&world->file, BASE, &world->memory};
    ((struct python_build *)world->file.facts)->release = *release;
    ((struct python_build *)world->file.facts)->types = new_types(world);
    for (int i = 0; i < DEPTH; i++)
        world->codes[i] = new_code(world, (char)('a' + i));
    for (int i = 0; i < DEPTH; i++) {
        if (i % 4 == 0 && release->fence_owner)
            frame = new_frame(world, frame, 0, release->fence_owner);
        frame = new_frame(world, frame, world->codes[i], i % 4 == 0 && !release->fence_owner);
        world->frames[i] = frame;
    }

    uint64_t interpreter = allocate(world, at->interpreter_threads + 64U);
    uint64_t sampled = new_thread(world, interpreter, THREAD_POINTER, frame, 0);
    uint64_t other = new_thread(world, interpreter, 64, world->frames[0], sampled);

    put(world, BASE + at->runtime_interpreters, interpreter, 8);
    put(world, interpreter + at->interpreter_threads, other, 8);
    put(world, THREAD_POINTER + 792, has_slot ? sampled : 0, 8);
    renew_limits(world);
    assert_ok(python_runtime.attach(&world->target, &world->attachment));
    assert_false(world->attachment.is_early);
    python_runtime.forget(TAKE(world->attachment.state));
    if (has_slot)
        put(world, interpreter + at->interpreter_threads, 0, 8);
    return world;
}

static inline struct replay_progress walk(struct world *world)
{
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy));
    struct replay_runtime runtime = {python_runtime.walker, world->attachment.layout, read_world,
                                     world};
    struct replay_progress progress = {0};

    copy->state.registers.ip = world->sampled_ip;
    replay_walk_heap(copy, THREAD_POINTER, &runtime, &progress);
    return progress;
}

/* The function's name, or 0. */
static inline char name(struct world *world, const struct runtime_frame *frame)
{
    AUTO_FREE struct runtime_names *names = xreallocarray(NULL, 1, sizeof(*names));

    renew_limits(world);
    if (!python_runtime.name_frame(&world->process, &world->target, frame, names))
        return 0;
    assert_int_equal(names->count, 1);
    assert_true(strlen(names->lines[0].file) < RUNTIME_TEXT_BYTES);
    return names->lines[0].function[0];
}

/* Later rows are filled in from a real file. */
#define FOR_EACH_RELEASE(release)                                                                  \
    for (const struct python_release *release = releases; !(release)->published.thread_id;         \
         (release)++)

static inline uint64_t new_word_string(struct world *world, const char *text)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    uint64_t string = new_string(world, *text);

    put(world, string + at->string_len, strlen(text), 8);
    memcpy(world->bytes + (string + at->string_ascii_data - BASE), text, strlen(text) + 1);
    return string;
}

/* `words` are keys and values in turn. */
static inline uint64_t new_dict(struct world *world, const uint64_t *words, size_t count)
{
    uint64_t keys = allocate(world, 48 + 24 * count);
    uint64_t dict;

    allocate(world, world->used % PYTHON_OBJECT_ALIGNMENT);
    dict = allocate(world, 48);
    put(world, dict + release_of(world)->scopes.dict_keys, keys, 8);
    put(world, keys + 8, 8, 8);
    put(world, keys + 32, count, 8);
    for (size_t i = 0; i < 2 * count; i++)
        put(world, keys + 48 + i / 2 * 24 + 8 + i % 2 * 8, words[i], 8);
    return dict;
}

/* Makes the innermost frame's function, `l`, a method of the class `C`. */
static inline void put_in_class(struct world *world, const char *qualname)
{
    const struct python_offsets *at = &release_of(world)->offsets;
    const struct python_scope_offsets *scopes = &release_of(world)->scopes;
    uint64_t code = world->codes[DEPTH - 1];
    uint64_t key = target_u64(&world->memory, code + at->code_name);
    uint64_t module = new_string(world, 'm');
    uint64_t function = allocate(world, scopes->function_bytes);
    uint64_t class = BASE + new_type(world, "C", 0, NULL, 0);

    put(world, class + at->object_type, BASE + new_type(world, "type", 0, NULL, 0), 8);
    put(world, target_u64(&world->memory, class + at->object_type) + scopes->type_flags, 1U << 31,
        8);
    put(world, function + at->object_type, BASE + new_type(world, "function", 0, NULL, 0), 8);
    put(world, function + scopes->function_code, code, 8);
    put(world, function + scopes->function_qualname, new_word_string(world, qualname), 8);
    put(world, code + scopes->code_flags, 1, 4);
    put(world, class + scopes->type_dict,
        new_dict(world, (uint64_t[]){module, module, key, function}, 2), 8);

    uint64_t globals[] = {
        module, module, new_word_string(world, "__file__"), new_string(world, '/'), module, class};

    put(world, world->frames[DEPTH - 1] + at->frame_globals, new_dict(world, globals, 3), 8);
}
