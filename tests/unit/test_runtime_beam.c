#include "checks.h"

#include "runtime/beam/calls.h"
#include "runtime/beam/frame_size.h"
#include "unwind/replay.h"

#define BASE 0x7f0000000000
#define MEMORY_BYTES (32 * KIB)

#define GENERATION (BASE + 8)
#define ACTIVE_INDEX (BASE + 16)
#define LISTS (BASE + 64)
#define LIST (BASE + 256)
#define TABLES (BASE + 512)
#define BUCKETS (BASE + 768)
#define TABLE_ENTRY (BASE + 832)
#define OLD_CODE (TABLE_ENTRY + 96)
#define MODULE (BASE + 4 * KIB)
#define FUNCTIONS_OFFSET 96
#define MD5 (MODULE + 128)
#define FUNCTION (MODULE + 256)
#define ENTRY (FUNCTION + BEAM_FUNCTION_HEADER_BYTES)
#define FUNCTION_BYTES 256

/* A function that makes a frame of two slots, calls, and returns; and one that may instead make a
 * call that never returns, behind which lies the code of the path without a frame. */
#if BEAM_IS_ARM64
static const uint32_t plain[] = {0xf81f8e9e, 0xd1004294, 0x94000000,
                                 0x91004294, 0xf840869e, 0xd65f03c0};
static const uint32_t throws[] = {0xf81f8e9e, 0x54000060, 0xd1004294,
                                  0x94000000, 0xf840869e, 0xd65f03c0};
enum {
    IN_FRAME = 8,
    AFTER_CALL = 12,
    AT_RETURN = 20,
    BEFORE_THROW = 12,
    AFTER_THROW = 16
};
#define NO_FRAME BEAM_RETURN_IN_LINK
#else
static const uint8_t plain[] = {0x48, 0x83, 0xec, 16, 0xff, 0xd0, 0x48, 0x83, 0xc4, 16, 0xc3};
static const uint8_t throws[] = {0x74, 6, 0x48, 0x83, 0xec, 16, 0xff, 0xd0, 0xc3};
enum {
    IN_FRAME = 4,
    AFTER_CALL = 6,
    AT_RETURN = 10,
    BEFORE_THROW = 6,
    AFTER_THROW = 8
};
#define NO_FRAME 0
#endif

static uint8_t bytes[MEMORY_BYTES];

static bool read_bytes(void *context, uint64_t address, void *out, size_t len)
{
    (void)context;
    if (address - BASE > MEMORY_BYTES || len > MEMORY_BYTES - (address - BASE))
        return false;
    memcpy(out, bytes + (address - BASE), len);
    return true;
}

static struct target_memory *memory(void)
{
    static struct target_memory fresh;

    fresh = (struct target_memory){.reads_left = 32768, .bytes_left = 32 * MIB, .read = read_bytes};
    return &fresh;
}

static void put_word(uint64_t address, uint64_t word)
{
    memcpy(bytes + (address - BASE), &word, sizeof(word));
}

/* As after a purge: another module of one function has the same memory. */
static void load_module(uint64_t generation, uint64_t md5, const void *code, size_t len)
{
    memset(bytes, 0, sizeof(bytes));
    put_word(GENERATION, generation);
    put_word(LISTS, LIST);
    put_word(LISTS + 8, 1);
    put_word(LIST, MODULE);
    put_word(LIST + 8, MODULE + KIB);
    put_word(MODULE, 1);
    put_word(MODULE + FUNCTIONS_OFFSET - 16, MD5);
    put_word(MODULE + FUNCTIONS_OFFSET, FUNCTION);
    put_word(MODULE + FUNCTIONS_OFFSET + 8, FUNCTION + FUNCTION_BYTES);
    put_word(MD5, md5);
    put_word(TABLES + BEAM_TABLE_BUCKETS, BUCKETS);
    put_word(BUCKETS, TABLE_ENTRY);
    put_word(TABLE_ENTRY + 32, MODULE);
    put_word(TABLE_ENTRY + 64, MODULE);
    put_word(OLD_CODE + 8, 0xffffffff00000000);
    memcpy(bytes + (ENTRY - BASE), code, len);
}

static const struct beam_modules no_modules = {
    LISTS,           ACTIVE_INDEX, GENERATION, FUNCTIONS_OFFSET, .atoms = {BASE + 8 * KIB, false},
    .tables = TABLES};

static bool is_found(struct beam_modules *modules, uint32_t generation)
{
    struct beam_function function;

    return beam_modules_find(modules, memory(), ENTRY, generation, &function);
}

TEST(an_address_is_looked_up_only_in_the_module_that_was_sampled)
{
    struct beam_modules modules = no_modules;

    load_module(100, 1, plain, sizeof(plain));
    assert_true(is_found(&modules, 100));
    assert_false(is_found(&modules, 99));

    load_module(200, 1, plain, sizeof(plain)); /* another module was purged */
    assert_true(is_found(&modules, 100));

    load_module(300, 2, plain, sizeof(plain));
    assert_false(is_found(&modules, 200));
    assert_true(is_found(&modules, 300));

    load_module(500, 2, plain, sizeof(plain));
    put_word(OLD_CODE + 32, MODULE); /* it was purged, so a third one may have come and gone */
    assert_false(is_found(&modules, 400));
    assert_true(is_found(&modules, 500));
    VEC_FREE(&modules.seen);
}

static int return_slot(const void *code, size_t len, size_t at, bool is_calling)
{
    struct beam_function function = {.range = {FUNCTION, FUNCTION_BYTES}};

    load_module(1, 1, code, len);
    return beam_return_slot(memory(), &function, ENTRY + at, is_calling);
}

TEST(the_code_tells_where_the_return_address_is)
{
    assert_int_equal(return_slot(plain, sizeof(plain), 0, false), NO_FRAME);
    assert_int_equal(return_slot(plain, sizeof(plain), IN_FRAME, false), 2);
    assert_int_equal(return_slot(plain, sizeof(plain), AFTER_CALL, true), 2);
    assert_int_equal(return_slot(plain, sizeof(plain), AT_RETURN, false), NO_FRAME);
}

TEST(the_code_behind_a_call_that_never_returns_is_not_believed)
{
    assert_int_equal(return_slot(throws, sizeof(throws), BEFORE_THROW, false), BEAM_RETURN_UNKNOWN);
    assert_int_equal(return_slot(throws, sizeof(throws), AFTER_THROW, true), BEAM_RETURN_UNKNOWN);
    assert_int_equal(return_slot(throws, sizeof(throws), AFTER_THROW, false), 0);
}

/* Places a function with two slots, of which the first holds an old return address. */
static size_t place_leaf(bool was_learned, struct runtime_frame frames[5])
{
    uint64_t slots = 0x5 | UINT64_C(0x5) << BEAM_TOP_SLOTS;
    struct beam_modules modules = no_modules;
    struct beam_calls calls = {0};
    struct runtime_stack stack = {.frames = frames, .frame_count = 5};

    frames[0] = (struct runtime_frame){.object = ENTRY + IN_FRAME, .kind = BEAM_FRAME_CODE};
    frames[1] = (struct runtime_frame){.object = 0x111, .kind = BEAM_FRAME_CODE};
    frames[2] = (struct runtime_frame){.object = 0x222, .kind = BEAM_FRAME_CODE};
    frames[3] = (struct runtime_frame){ENTRY + IN_FRAME, slots, .kind = BEAM_FRAME_SLOTS};
    frames[4] = (struct runtime_frame){.kind = BEAM_FRAME_LOOP};
    load_module(0, 1, plain, sizeof(plain));
    if (was_learned)
        beam_calls_learn(&calls, &modules, memory(), &frames[3]);
    beam_calls_place(&calls, NULL, &stack);
    beam_calls_free(&calls);
    VEC_FREE(&modules.seen);
    return stack.frame_count;
}

TEST(an_old_return_address_is_dropped_or_else_all_callers_are)
{
    struct runtime_frame frames[5];

    assert_int_equal(place_leaf(true, frames), 3);
    assert_int_equal(frames[0].flags, 0);
    assert_int_equal(frames[1].object, 0x222);

    assert_int_equal(place_leaf(false, frames), 2);
    assert_int_equal(frames[0].flags, RUNTIME_FRAME_LACKS_CALLER);
    assert_int_equal(frames[1].kind, BEAM_FRAME_LOOP);
}

#define HEAP_END (BASE + 20 * KIB)
#define CODE (HEAP_END + 4 * KIB) /* closer to the stack than the heap's start is */

static const uint64_t two_callers[] = {CODE + KIB, CODE + 2 * KIB, CODE + 8};

/* Takes a sample in shared code. The heap ends with that stack, and `sp` has it too. */
static void check_two_callers(uint64_t sp, bool has_frame_pointers)
{
    const uint64_t process = BASE + KIB;
    struct beam_layout layout = {.first_block = {CODE, 4 * KIB},
                                 .shared = {CODE, 256},
                                 .normal_exit = two_callers[2],
                                 .has_frame_pointers = has_frame_pointers};
    struct replay_runtime runtime = {beam_runtime.walker, &layout, read_bytes, NULL};
    struct replay_progress progress = {0};
    struct stack_copy copy = {0};

    memset(bytes, 0xff, sizeof(bytes));
    put_word(process, BASE + 4 * KIB);
    put_word(process + 8, HEAP_END);
    memcpy(bytes + (HEAP_END - sizeof(two_callers) - BASE), two_callers, sizeof(two_callers));
    memcpy(bytes + (sp - BASE), two_callers, sizeof(two_callers));
    copy.sampled[BEAM_PROCESS_REGISTER] = process;
    copy.sampled[BEAM_STACK_REGISTER] = sp;
    copy.state = walk_state_at(CODE, copy.sampled);
    replay_walk_heap(&copy, 0, &runtime, &progress);

    assert_int_equal(progress.frames.len, 3);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(progress.frames.items[i].kind, BEAM_FRAME_CODE);
        assert_int_equal(progress.frames.items[i].object, two_callers[i] - 1);
    }
    assert_int_equal(progress.frames.items[2].kind, BEAM_FRAME_SLOTS);
    VEC_FREE(&progress.frames);
}

TEST(code_above_a_large_heap_is_not_taken_for_a_frame_pointer)
{
    check_two_callers(HEAP_END - sizeof(two_callers), false);
    check_two_callers(HEAP_END - sizeof(two_callers), true);
}

TEST(a_stack_that_is_being_moved_is_read_once)
{
    check_two_callers(HEAP_END - 4 * KIB, false);
    check_two_callers(HEAP_END - 4 * KIB, true);
}

static uint64_t garbage(uint64_t *seed)
{
    uint64_t word = random_next(seed);
    uint64_t choices[] = {word,
                          word % 4,
                          word % 600,
                          BASE + word % MEMORY_BYTES / 8 * 8,
                          BASE + word % MEMORY_BYTES / 64 * 64,
                          BEAM_ATOM(word % 4)};

    return choices[random_next(seed) % ARRAY_LEN(choices)];
}

static void fill_with_garbage(void *out, size_t len, uint64_t *seed)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= len; at += sizeof(uint64_t))
        memcpy((char *)out + at, &(uint64_t){garbage(seed)}, sizeof(uint64_t));
}

TEST(garbage_memory_and_facts_are_never_attached)
{
    uint64_t seed = 3;
    size_t refused = 0;

    for (int round = 0; round < 300; round++) {
        struct runtime_file file;
        struct beam_build *build = (struct beam_build *)file.facts;
        struct runtime_attachment attachment = {0};
        struct runtime_target target = {&file, BASE, memory()};

        fill_with_garbage(bytes, sizeof(bytes), &seed);
        fill_with_garbage(&file, sizeof(file), &seed);
        if (round % 4) {
            struct beam_module_list list = {BASE + 8 * KIB, 2, 2, BASE + 8 * KIB};

            build->release = 25 + (uint64_t)round % 5;
            build->data = (struct beam_range){0, 4 * KIB};
            for (size_t i = 0; i < BEAM_CODE_INDEXES; i++)
                memcpy(bytes + i * sizeof(list), &list, sizeof(list));
        }

        AUTO_ERROR struct error *error = beam_runtime.attach(&target, &attachment);

        assert_true(error || attachment.is_early);
        refused += round % 4 && error;
        beam_runtime.forget(attachment.state);
    }
    assert_int_equal(refused, 225);
}

static const struct unwind_rule *jit_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule rule = {.kind = RULE_NONE};

    (void)context, (void)address;
    *reason = TRUNCATED_NOT_CODE;
    return &rule;
}

static struct replay_progress walk_garbage(uint64_t *seed, bool has_sane_layout)
{
    struct beam_layout layout;
    struct stack_copy copy = {0};
    struct replay_runtime runtime = {beam_runtime.walker, &layout, read_bytes, NULL};
    struct replay_progress progress = {0};
    static struct replay_frames native;

    fill_with_garbage(&layout, sizeof(layout), seed);
    fill_with_garbage(copy.sampled, sizeof(copy.sampled), seed);
    if (has_sane_layout) {
        layout.first_block = (struct beam_range){BASE, MEMORY_BYTES};
        layout.loop.bytes = layout.shared.bytes = 0;
        layout.process_heap = 0;
        copy.sampled[BEAM_PROCESS_REGISTER] = BASE + KIB;
        put_word(BASE + KIB, BASE);
        put_word(BASE + KIB + 8, BASE + MEMORY_BYTES);
    }
    copy.state = walk_state_at(garbage(seed), copy.sampled);
    native.len = 0;

    struct walk_state state = copy.state;

    replay_walk_heap(&copy, garbage(seed), &runtime, &progress);
    replay_walk_runtime(&copy, &state, &native, jit_rule, NULL, &runtime, &progress);
    return progress;
}

TEST(garbage_ends_the_walk_and_gives_no_name)
{
    static struct runtime_names names;
    uint64_t seed = 5;
    size_t frame_count = 0;

    for (int round = 0; round < 400; round++) {
        struct runtime_file file = {0};
        struct runtime_attachment attachment = {0};
        struct runtime_target target = {&file, BASE, memory()};

        assert_fails(beam_runtime.attach(&target, &attachment), "malformed");
        /* The state begins with the modules. */
        *(struct beam_modules *)attachment.state = no_modules;
        load_module(0, 1, plain, sizeof(plain));
        fill_with_garbage(bytes + (FUNCTION - BASE), MEMORY_BYTES - (FUNCTION - BASE), &seed);
        put_word(MODULE + 72, garbage(&seed));
        fill_with_garbage(&file, sizeof(file), &seed);

        struct replay_progress progress = walk_garbage(&seed, round % 4);
        uint64_t native[4] = {garbage(&seed), garbage(&seed)};

        frame_count += progress.frames.len;
        for (int extra = 0; extra < 8; extra++) {
            uint64_t bits = random_next(&seed);

            VEC_PUSH(&progress.frames,
                     (struct runtime_frame){FUNCTION + bits % FUNCTION_BYTES, garbage(&seed), 0,
                                            (bits >> 8) % 8, (uint8_t)(bits >> 16),
                                            (uint16_t)(bits >> 24)});
        }
        VEC_FOR_EACH(frame, &progress.frames) {
            target.memory = memory();
            assert_int_equal(beam_runtime.name_frame(attachment.state, &target, frame, &names),
                             frame->kind == BEAM_FRAME_LOOP);
        }

        struct runtime_stack stack = {native, .native_count = ARRAY_LEN(native),
                                      .frames = progress.frames.items,
                                      .frame_count = progress.frames.len};

        beam_runtime.place(attachment.state, &target, &stack);
        assert_true(stack.frame_count <= progress.frames.len);
        VEC_FREE(&progress.frames);
        beam_runtime.forget(attachment.state);
    }
    assert_true(frame_count > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_is_looked_up_only_in_the_module_that_was_sampled),
        cmocka_unit_test(the_code_tells_where_the_return_address_is),
        cmocka_unit_test(the_code_behind_a_call_that_never_returns_is_not_believed),
        cmocka_unit_test(an_old_return_address_is_dropped_or_else_all_callers_are),
        cmocka_unit_test(code_above_a_large_heap_is_not_taken_for_a_frame_pointer),
        cmocka_unit_test(a_stack_that_is_being_moved_is_read_once),
        cmocka_unit_test(garbage_memory_and_facts_are_never_attached),
        cmocka_unit_test(garbage_ends_the_walk_and_gives_no_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
