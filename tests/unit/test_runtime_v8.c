#include "checks.h"

#include "runtime/v8/code.h"
#include "runtime/v8/lines.h"
#include "unwind/replay.h"

#define BASE 0x100000
#define HEAP_BYTES (32 * KIB)
#define OBJECT_BYTES 256
#define STACK 0x7000000
#define STACK_WORDS 128

enum {
    TWO_BYTE = 0x20,
    ONE_BYTE = 0x28,
    CONS = 1,
    EXTERNAL = 2,
    SLICED = 3,
    THIN = 5,
    UNCACHED = 0x10,
    SHARED = 200,
    SCOPE,
    SCRIPT,
    BYTECODE,
    CODE,
    STREAM,
    BYTES,
    ARRAY,
};

enum {
    BASELINE = 10,
    MAGLEV,
    TURBOFAN
};

/* Those of V8 13.6, but for the instance types. */
static const struct v8_facts facts = {
    .map_type = 12,
    .array_length = 8,
    .array_data = 16,
    .string_length = 12,
    .string_chars = 16,
    .cons_first = 16,
    .cons_second = 24,
    .sliced_parent = 16,
    .sliced_offset = 24,
    .thin_actual = 16,
    .external_resource = 16,
    .function_shared = 32,
    .function_context = 40,
    .shared_data = 8,
    .shared_scope = 24,
    .shared_script = 40,
    .shared_flags = 56,
    .scope_local_count_index = 2,
    .scope_locals_index = 5,
    .script_source = 8,
    .script_name = 16,
    .script_line_ends = 56,
    .bytecode_data = 64,
    .bytecode_positions = 24,
    .stream_header = 32,
    .code_data = 8,
    .code_positions = 16,
    .code_flags = 52,
    .code_size = 56,
    .code_kind_mask = 15,
    .baseline_kind = BASELINE,
    .deopt_literals_index = 3,
    .deopt_inlinings_index = 8,
    .deopt_shared_index = 7,
    .first_nonstring_type = 128,
    .shared_type = SHARED,
    .scope_type = SCOPE,
    .script_type = SCRIPT,
    .bytecode_type = BYTECODE,
    .code_type = CODE,
    .stream_type = STREAM,
    .bytes_type = BYTES,
    .position_flag_bits = 1,
    .exit_position_mode = 17,
    .safepoint_count = 4,
    .functions_have_ids = true,
    .bytecode_sizes = {{1, 1, 2}},
    .isolate_builtins = 64,
    .isolate_collections = 96,
    .isolate_heap = 8,
    .record_heap = 16,
    .text_start = BASE,
    .text_bytes = OBJECT_BYTES,
};

struct heap {
    uint8_t bytes[HEAP_BYTES];
    size_t used;
    struct target_memory memory;
    struct runtime_file file;
    struct runtime_target target;
    struct runtime_attachment attachment;
    struct runtime_names names;
};

static bool heap_read(void *context, uint64_t address, void *out, size_t len)
{
    const struct heap *heap = context;

    if (address - BASE > HEAP_BYTES || len > HEAP_BYTES - (address - BASE))
        return false;
    memcpy(out, heap->bytes + (address - BASE), len);
    return true;
}

static struct v8_heap view(struct heap *heap)
{
    heap->memory = (struct target_memory){
        .bytes_left = 8 * MIB, .reads_left = 8192, .read = heap_read, .context = heap};
    return (struct v8_heap){&facts, &heap->memory};
}

static struct heap *heap_new(void)
{
    struct heap *heap = xcalloc(1, sizeof(*heap));

    memcpy(heap->file.facts, &facts, sizeof(facts));
    heap->target = (struct runtime_target){&heap->file, 0, &heap->memory};
    assert_ok(v8_runtime.attach(&heap->target, &heap->attachment));
    return heap;
}

static void heap_free(struct heap *heap)
{
    v8_runtime.forget(heap->attachment.state);
    free(heap);
}

static void put(struct heap *heap, uint64_t object, size_t offset, const void *data, size_t len)
{
    memcpy(heap->bytes + (object - V8_TAG - BASE) + offset, data, len);
}

static void set(struct heap *heap, uint64_t object, size_t offset, uint64_t word)
{
    put(heap, object, offset, &word, sizeof(word));
}

static uint64_t smi(uint64_t number)
{
    return number << V8_SMI_SHIFT;
}

/* Its map is in its last bytes. */
static uint64_t add(struct heap *heap, uint16_t type)
{
    uint64_t object = BASE + (heap->used += OBJECT_BYTES) + V8_TAG;

    set(heap, object, 0, object + OBJECT_BYTES - 16);
    put(heap, object, OBJECT_BYTES - 16 + facts.map_type, &type, sizeof(type));
    return object;
}

static uint64_t add_sized(struct heap *heap, uint16_t type, size_t len, uint64_t first,
                          uint64_t second)
{
    uint64_t object = add(heap, type);

    set(heap, object, 8, smi(len));
    set(heap, object, 16, first);
    set(heap, object, 24, second);
    return object;
}

static uint64_t add_bytes(struct heap *heap, uint16_t type, const void *data, size_t len)
{
    uint64_t object = add_sized(heap, type, len, 0, 0);

    put(heap, object, 16, data, len);
    return object;
}

static uint64_t add_string(struct heap *heap, const char *text)
{
    return add_bytes(heap, ONE_BYTE, text, strlen(text));
}

static uint64_t add_script(struct heap *heap, const char *source)
{
    uint64_t script = add(heap, SCRIPT);

    set(heap, script, facts.script_source, add_string(heap, source));
    set(heap, script, facts.script_name, add_string(heap, "file:///app/main.js"));
    return script;
}

/* It starts at `start`, and its second bytecode is 4 characters on. */
static uint64_t add_function(struct heap *heap, uint64_t script, const char *name, uint8_t start)
{
    uint8_t positions[] = {0, (uint8_t)(4 * (start + 1)), 2 * 3, 4 * 4};
    uint64_t shared = add(heap, SHARED);
    uint64_t scope = add(heap, SCOPE);
    uint64_t bytecode =
        add_sized(heap, BYTECODE, 4, 0, add_bytes(heap, BYTES, positions, sizeof(positions)));

    put(heap, bytecode, facts.bytecode_data, "\2\0\2", 4);
    set(heap, scope, 32, smi(start));
    set(heap, scope, 40, smi(16));
    set(heap, scope, 48, add_string(heap, name));
    set(heap, shared, facts.shared_data, bytecode);
    set(heap, shared, facts.shared_scope, scope);
    set(heap, shared, facts.shared_script, script);
    set(heap, shared, facts.shared_flags, smi(1));
    return shared;
}

static uint32_t code_check(struct heap *heap, uint64_t address)
{
    struct v8_lead lead = {0};

    assert_true(heap_read(heap, v8_lead_start(address), &lead, sizeof(lead)));
    return v8_check(v8_code_mark(&lead), 0);
}

static struct runtime_frame add_code(struct heap *heap, uint64_t shared, uint32_t kind,
                                     uint64_t data, uint64_t positions, uint64_t relocations)
{
    uint64_t code = add(heap, CODE);
    uint64_t stream = add(heap, STREAM);
    uint32_t safepoints[] = {0, 1, 1 | 1 << 4 | 1 << 7, 0, 41 | 1 << 8 | 61 << 16};

    set(heap, stream, 8, code);
    set(heap, stream, 16, relocations);
    put(heap, stream, facts.stream_header + 64, safepoints, sizeof(safepoints));
    set(heap, code, facts.code_data, data);
    set(heap, code, facts.code_positions, positions);
    set(heap, code, facts.code_flags, kind | 64ULL << 32);

    uint64_t address = stream - V8_TAG + facts.stream_header + 40;

    return (struct runtime_frame){shared, address, code_check(heap, address), .kind = V8_COMPILED};
}

enum {
    INTERPRETED_FRAME,
    BASELINE_FRAME,
    MAGLEV_FRAME,
    TURBOFAN_FRAME,
    FRAME_COUNT
};

/* `outer` on line 1 is at line 2. In optimized code it has inlined `inner`, at line 4. */
static void add_frames(struct heap *heap, struct runtime_frame frames[FRAME_COUNT])
{
    uint64_t script = add_script(heap, "abc\nabc\nabc\nabc\n");
    uint64_t outer = add_function(heap, script, "outer", 0);
    uint64_t inner = add_function(heap, script, "inner", 8);
    struct v8_heap seen = view(heap);
    uint64_t bytecode = v8_field(&seen, outer, facts.shared_data);
    uint64_t data = add_sized(heap, ARRAY, 9, 0, 0);
    uint64_t inlining[] = {v8_position(4, -1), 0};
    uint8_t positions[] = {2, 0x80 | 4 * 13, 0x80, 0x80, 0x80, 0x10};
    uint8_t relocations[] = {0, 0, 0, 0, 0, 0x4b, 0, 0, 0, 12, 60, 0x47};

    set(heap, data, 16 + 8 * 3, add_sized(heap, ARRAY, 1, inner | 2, 0));
    set(heap, data, 16 + 8 * 7, outer);
    set(heap, data, 16 + 8 * 8, add_bytes(heap, BYTES, inlining, sizeof(inlining)));
    frames[INTERPRETED_FRAME] = (struct runtime_frame){
        outer, facts.bytecode_data - V8_TAG + 2, v8_check(bytecode, 0), .kind = V8_INTERPRETED};
    frames[BASELINE_FRAME] =
        add_code(heap, outer, BASELINE, bytecode, add_bytes(heap, BYTES, "\24\24\24", 3), 0);
    frames[MAGLEV_FRAME] = add_code(heap, outer, MAGLEV, data, 0,
                                    add_bytes(heap, BYTES, relocations, sizeof(relocations)));
    frames[TURBOFAN_FRAME] = add_code(heap, outer, TURBOFAN, data,
                                      add_bytes(heap, BYTES, positions, sizeof(positions)), 0);
}

static bool name(struct heap *heap, const struct runtime_frame *frame)
{
    view(heap);
    return v8_runtime.name_frame(heap->attachment.state, &heap->target, frame, &heap->names);
}

static void assert_line(const struct runtime_line *line, const char *function, uint32_t start_line)
{
    assert_string_equal(line->function, function);
    assert_string_equal(line->file, "/app/main.js");
    assert_int_equal(line->start_line, start_line);
    assert_int_equal(line->line, start_line + 1);
}

TEST(each_tier_has_names_and_lines)
{
    struct heap *heap = heap_new();
    struct runtime_frame frames[FRAME_COUNT];

    add_frames(heap, frames);
    for (size_t i = 0; i < FRAME_COUNT; i++) {
        assert_true(name(heap, &frames[i]));
        assert_int_equal(heap->names.is_compiled, i != INTERPRETED_FRAME);
        assert_int_equal(heap->names.count, i < MAGLEV_FRAME ? 1 : 2);
        assert_line(&heap->names.lines[heap->names.count - 1], "outer", 1);
        if (i >= MAGLEV_FRAME)
            assert_line(&heap->names.lines[0], "inner", 3);
    }
    heap_free(heap);
}

TEST(a_function_that_moved_or_was_replaced_has_no_name)
{
    struct heap *heap = heap_new();
    struct runtime_frame frames[FRAME_COUNT];

    add_frames(heap, frames);

    uint64_t place = frames[0].object;
    uint64_t other = add_function(heap, add_script(heap, "another"), "other", 0);

    for (size_t i = 0; i < FRAME_COUNT; i++) {
        struct runtime_frame stale = frames[i];

        stale.object = other;
        assert_false(name(heap, &stale));
        stale = frames[i];
        stale.check++;
        assert_false(name(heap, &stale));
    }
    set(heap, place, 0, other - V8_TAG); /* a forwarding address */
    for (size_t i = 0; i < FRAME_COUNT; i++)
        assert_false(name(heap, &frames[i]));
    heap_free(heap);
}

TEST(a_later_function_at_the_same_addresses_has_no_name)
{
    struct heap *heap = heap_new();
    struct runtime_frame frames[FRAME_COUNT];

    add_frames(heap, frames);
    set(heap, frames[0].object, v8_shared_identity(&facts), 1);
    for (size_t i = 0; i < FRAME_COUNT; i++)
        assert_false(name(heap, &frames[i]));
    heap_free(heap);
}

TEST(a_position_outside_its_function_gives_no_name)
{
    struct heap *heap = heap_new();
    struct runtime_frame frames[FRAME_COUNT];
    struct v8_heap seen = view(heap);

    add_frames(heap, frames);
    set(heap, v8_field(&seen, frames[0].object, facts.shared_scope), 40, smi(3));
    for (size_t i = 0; i < FRAME_COUNT; i++)
        assert_false(name(heap, &frames[i]));
    heap_free(heap);
}

TEST(code_between_known_places_has_no_line_and_may_hide_callees)
{
    struct heap *heap = heap_new();
    struct runtime_frame frames[FRAME_COUNT];

    add_frames(heap, frames);
    assert_true(name(heap, &frames[MAGLEV_FRAME]));
    assert_false(heap->names.may_hide_callees);
    frames[MAGLEV_FRAME].detail += 4;
    frames[MAGLEV_FRAME].check = code_check(heap, frames[MAGLEV_FRAME].detail);
    assert_true(name(heap, &frames[MAGLEV_FRAME]));
    assert_true(heap->names.may_hide_callees);
    assert_int_equal(heap->names.count, 1);
    assert_string_equal(heap->names.lines[0].function, "outer");
    assert_int_equal(heap->names.lines[0].line, 0);
    heap_free(heap);
}

TEST(strings_of_every_representation_are_read)
{
    struct heap *heap = heap_new();
    struct v8_heap seen = view(heap);
    uint64_t chars = add_string(heap, "outside") - V8_TAG + facts.string_chars;
    uint64_t resource = add_sized(heap, ARRAY, 0, 0, chars) - V8_TAG + 16;
    uint64_t wide = add_sized(heap, TWO_BYTE, 3, 0xde00d83d03bb, 0);
    uint64_t thin = add_sized(heap, ONE_BYTE | THIN, 2, add_string(heap, "\xe9-"), 0);
    uint64_t external = add_sized(heap, ONE_BYTE | EXTERNAL, 7, resource, chars);
    uint64_t uncached = add_sized(heap, ONE_BYTE | EXTERNAL | UNCACHED, 3, resource, 0);
    uint64_t sliced = add_sized(heap, ONE_BYTE | SLICED, 4, external, smi(3));
    uint64_t all = add_sized(heap, TWO_BYTE | CONS, 12, add_sized(heap, CONS, 5, wide, thin),
                             add_sized(heap, ONE_BYTE | CONS, 7, uncached, sliced));
    char text[RUNTIME_TEXT_BYTES];

    assert_true(v8_string_text(&seen, all, text));
    assert_string_equal(text, "λ😀é-outside");
    set(heap, all, facts.cons_first, all);
    assert_false(v8_string_text(&seen, all, text));
    heap_free(heap);
}

TEST(a_line_end_is_counted_once_wherever_it_falls)
{
    struct heap *heap = heap_new();
    uint64_t script = add(heap, SCRIPT);
    uint64_t chars = BASE + HEAP_BYTES / 2;
    uint32_t count = HEAP_BYTES / 2 / 3;
    struct v8_lines lines = {0};

    for (size_t i = 0; i < count; i++)
        put(heap, chars + V8_TAG, 3 * i, "\r\nx", 3);
    set(heap, script, facts.script_source,
        add_sized(heap, ONE_BYTE | EXTERNAL, 3 * (size_t)count, 0, chars));
    for (uint32_t i = 0; i < count; i += 7) {
        struct v8_heap seen = view(heap);
        struct v8_place place;

        assert_true(v8_lines_find(&lines, &seen, script, (int32_t)(3 * i + 2), &place));
        assert_int_equal(place.line, i + 2);
        assert_int_equal(place.column, 1);
    }
    v8_lines_free(&lines);
    heap_free(heap);
}

static uint64_t garbage(const struct heap *heap, uint64_t *seed)
{
    uint64_t word = random_next(seed);

    switch (random_next(seed) % 5) {
    case 0:
        return smi(word % 64);
    case 1:
        return BASE + word % heap->used;
    case 2:
        return word % 2 ? word : smi(word);
    default:
        return BASE + word % heap->used / OBJECT_BYTES * OBJECT_BYTES + V8_TAG;
    }
}

static const struct unwind_rule *no_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule rule = {.kind = RULE_NONE};

    (void)context, (void)address;
    *reason = STACK_UNFINISHED;
    return &rule;
}

/* Walks a copy of one interpreted frame. `walk` is what the sampler has left. */
static const char *name_from_copy(struct heap *heap, uint64_t function, struct v8_walk walk)
{
    struct v8_heap seen = view(heap);
    uint64_t shared = v8_field(&seen, function, facts.function_shared);
    uint64_t words[] = {smi(facts.bytecode_data - V8_TAG),
                        v8_field(&seen, shared, facts.shared_data),
                        0,
                        function,
                        function,
                        0,
                        0};
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + sizeof(words));
    AUTO_FREE struct replay_frames *callers = xcalloc(1, sizeof(*callers));
    struct replay_runtime runtime = {v8_runtime.walker, heap->attachment.layout, heap_read, heap};
    struct replay_progress progress = {0};
    struct walk_state state = {
        .registers = {.ip = BASE + 1, .sp = STACK, .fp = STACK - V8_FP_BYTECODE_OFFSET}};

    *copy = (struct stack_copy){
        .start = STACK, .end = STACK + sizeof(words), .present_pages = 1, .is_packed = true};
    memcpy(copy->bytes, words, sizeof(words));
    walk.interpreter_return = BASE;
    memcpy(progress.state, &walk, sizeof(walk));
    replay_walk_runtime(copy, &state, callers, no_rule, NULL, &runtime, &progress);
    assert_int_equal(progress.frames.len, 1);
    heap->names.has_guess = false;
    assert_true(name(heap, progress.frames.items));
    assert_int_equal(heap->names.has_guess, !!strchr(heap->names.lines[0].function, '['));
    free(progress.frames.items);
    return heap->names.lines[0].function;
}

TEST(a_frame_from_a_copy_is_a_guess_if_a_full_collection_may_lie_between)
{
    struct heap *heap = heap_new();
    uint64_t function = add(heap, ARRAY);
    uint64_t isolate = add(heap, ARRAY);
    uint64_t root = isolate - V8_TAG;

    set(heap, function, facts.function_shared,
        add_function(heap, add_script(heap, "abc\nabc\n"), "work", 0));
    assert_string_equal(name_from_copy(heap, function, (struct v8_walk){0}), "work [guess]");
    set(heap, BASE + V8_TAG, facts.record_heap, root + facts.isolate_heap);
    set(heap, isolate, facts.isolate_builtins + 8, MIB);
    assert_string_equal(name_from_copy(heap, function, (struct v8_walk){0}), "work");

    set(heap, isolate, facts.isolate_collections, 5);
    assert_string_equal(name_from_copy(heap, function, (struct v8_walk){0}), "work [guess]");
    for (uint32_t then = 4; then <= 5; then++)
        assert_string_equal(
            name_from_copy(heap, function, (struct v8_walk){.root = root, .collections = then}),
            then == 5 ? "work" : "work [guess]");
    heap_free(heap);
}

/* Returns how many frames the walker found. */
static size_t walk_garbage(struct heap *heap, uint64_t *seed)
{
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + STACK_WORDS * sizeof(uint64_t));
    AUTO_FREE struct replay_frames *callers = xcalloc(1, sizeof(*callers));
    struct replay_runtime runtime = {v8_runtime.walker, heap->attachment.layout, heap_read, heap};
    struct replay_progress progress = {0};

    *copy = (struct stack_copy){.start = STACK,
                                .end = STACK + STACK_WORDS * sizeof(uint64_t),
                                .present_pages = 1,
                                .is_packed = true};
    for (size_t i = 0; i < STACK_WORDS; i++) {
        uint64_t word = i % 8 == 6 ? STACK + (i + 8) * sizeof(word) : garbage(heap, seed);

        memcpy(copy->bytes + i * sizeof(word), &word, sizeof(word));
    }
    for (size_t i = 0; i < ARCH_REGISTER_COUNT; i++)
        copy->sampled[i] = garbage(heap, seed);
    copy->sampled[ARCH_FP_REGISTER] = STACK + 6 * sizeof(uint64_t);
    copy->sampled[ARCH_SP_REGISTER] = STACK + random_next(seed) % 7 * sizeof(uint64_t);

    struct walk_state state = walk_state_at(garbage(heap, seed), copy->sampled);

    replay_walk_runtime(copy, &state, callers, no_rule, NULL, &runtime, &progress);
    assert_in_range(callers->len, 0, STACK_WORDS / 8 + 1);
    VEC_FOR_EACH(frame, &progress.frames)
        name(heap, frame);
    free(progress.frames.items);
    return progress.frames.len;
}

TEST(garbage_is_read_within_bounds)
{
    uint64_t seed = 8;
    size_t walked = 0;
    size_t named = 0;
    size_t rounds = 3000;

    for (size_t round = 0; round < rounds; round++) {
        struct heap *heap = heap_new();
        struct runtime_frame frames[FRAME_COUNT];

        add_frames(heap, frames);
        for (size_t i = round % 64; i; i--) {
            uint64_t object =
                BASE + (1 + random_next(&seed) % (heap->used / OBJECT_BYTES)) * OBJECT_BYTES;

            set(heap, object + V8_TAG, random_next(&seed) % 15 * 8, garbage(heap, &seed));
        }
        for (size_t i = 0; i < FRAME_COUNT; i++) {
            if (frames[i].kind == V8_COMPILED)
                frames[i].check = code_check(heap, frames[i].detail);
            if (!name(heap, &frames[i]))
                continue;
            named++;
            assert_in_range(heap->names.count, 1, RUNTIME_MAX_INLINED);
            assert_in_range(strlen(heap->names.lines[0].function), 1, RUNTIME_TEXT_BYTES - 1);
        }
        walked += walk_garbage(heap, &seed);
        heap_free(heap);
    }
    assert_in_range(named, rounds, (FRAME_COUNT - 1) * rounds);
    assert_true(walked > 50);
}

TEST(a_shift_that_no_version_has_is_refused)
{
    struct v8_facts wrong = facts;
    struct runtime_file file = {0};
    struct runtime_attachment attachment = {0};

    wrong.position_flag_bits = 32;
    memcpy(file.facts, &wrong, sizeof(wrong));
    assert_fails(v8_runtime.attach(&(struct runtime_target){.file = &file}, &attachment),
                 "malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shift_that_no_version_has_is_refused),
        cmocka_unit_test(each_tier_has_names_and_lines),
        cmocka_unit_test(a_function_that_moved_or_was_replaced_has_no_name),
        cmocka_unit_test(a_later_function_at_the_same_addresses_has_no_name),
        cmocka_unit_test(a_position_outside_its_function_gives_no_name),
        cmocka_unit_test(code_between_known_places_has_no_line_and_may_hide_callees),
        cmocka_unit_test(strings_of_every_representation_are_read),
        cmocka_unit_test(a_line_end_is_counted_once_wherever_it_falls),
        cmocka_unit_test(a_frame_from_a_copy_is_a_guess_if_a_full_collection_may_lie_between),
        cmocka_unit_test(garbage_is_read_within_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
