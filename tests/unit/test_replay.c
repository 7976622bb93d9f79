/* The walk's steps, on stacks that are laid out by hand. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ucontext.h>

#include "checks.h"
#include "unwind/replay.h"

#define STACK UINT64_C(0x7ffe00000000)
#define STACK_PAGES 4
#define STACK_WORDS (STACK_PAGES * (size_t)ARCH_PAGE_BYTES / sizeof(uint64_t))
#define AT(word) (STACK + (word) * sizeof(uint64_t))
#define R11 11

/* Function n lies at (n + 1) << 12, and has one rule. */
#define FUNCTION_COUNT 8
#define IN(function) ((((uint64_t)(function) + 1) << 12) + 0x10)

struct scene {
    struct unwind_rule rules[FUNCTION_COUNT];
    uint32_t awaited; /* a bit for each function whose table is not there yet */
    struct stack_copy *copy;
    uint64_t *words;
    struct walk_state state;
    struct replay_frames frames;
};

static void scene_release(struct scene *scene)
{
    free(scene->copy);
}

#define AUTO_SCENE AUTO(scene_release)

static struct scene scene_in(unsigned function)
{
    struct scene scene = {
        .copy = xcalloc(1, sizeof(struct stack_copy) + STACK_WORDS * sizeof(uint64_t)),
        .state = {.registers = {.ip = IN(function), .sp = STACK},
                  .all_registers = REGISTERS_SAMPLED,
                  .was_interrupted = true},
    };

    *scene.copy = (struct stack_copy){
        .start = STACK, .end = AT(STACK_WORDS), .present_pages = 0xf, .reaches_top = true};
    scene.words = (uint64_t *)scene.copy->bytes;
    return scene;
}

static struct unwind_rule frame_of(uint8_t base, int32_t bytes)
{
    return (struct unwind_rule){.kind = RULE_OFFSET,
                                .base = base,
                                .cfa_offset = bytes,
                                .saved = {[SAVED_RETURN_ADDRESS] = -8},
                                .saved_how = SAVED_AT_CFA};
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    struct scene *scene = context;
    uint64_t function = (address >> 12) - 1;

    *reason = function < FUNCTION_COUNT ? STACK_NEEDS_TABLE : TRUNCATED_NOT_CODE;
    if (function >= FUNCTION_COUNT || scene->awaited >> function & 1)
        return NULL;
    return &scene->rules[function];
}

static uint32_t walk(struct scene *scene)
{
    return replay_walk(scene->copy, &scene->state, &scene->frames, find_rule, scene);
}

#define assert_callers(scene, ...)                                                                 \
    do {                                                                                           \
        const uint64_t expected_[] = {__VA_ARGS__};                                                \
        assert_int_equal((scene).frames.len, ARRAY_LEN(expected_));                                \
        assert_memory_equal((scene).frames.callers, expected_, sizeof(expected_));                 \
    } while (0)

TEST(tables_and_frame_pointers_mix_and_a_walk_resumes_when_its_table_comes)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = frame_of(ARCH_SP_REGISTER, 16);
    scene.words[1] = IN(1); /* it has no table */
    scene.state.registers.fp = AT(10);
    scene.words[11] = IN(2);
    scene.rules[2] = frame_of(ARCH_SP_REGISTER, 8);
    scene.words[12] = IN(3);
    scene.rules[3].kind = RULE_ENTRY;

    scene.awaited = 1 << 2;
    assert_int_equal(walk(&scene), STACK_NEEDS_TABLE);
    scene.awaited = 0;
    assert_int_equal(walk(&scene), STACK_WHOLE);
    assert_callers(scene, IN(1) - 1, IN(2) - 1, IN(3) - 1);
}

TEST(a_copy_without_a_red_zone_needs_no_slot_that_an_epilogue_has_popped)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = frame_of(ARCH_SP_REGISTER, 8);
    scene.rules[0].saved[SAVED_FP] = -16;
    scene.rules[0].saved_how |= SAVED_AT_CFA << 2 * SAVED_FP;
    scene.state.registers.fp = AT(10);
    scene.words[0] = IN(1);
    scene.rules[1] = frame_of(ARCH_FP_REGISTER, 16);
    scene.words[11] = IN(2);
    scene.rules[2].kind = RULE_ENTRY;
    assert_int_equal(walk(&scene), STACK_WHOLE);
    assert_callers(scene, IN(1) - 1, IN(2) - 1);
}

TEST(a_scratch_register_serves_only_a_frame_that_was_interrupted)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = scene.rules[1] = frame_of(R11, 8);
    scene.copy->sampled[R11] = AT(4);
    scene.words[4] = IN(1);
    assert_int_equal(walk(&scene), TRUNCATED_UNSUPPORTED_RULE);
    assert_callers(scene, IN(1) - 1);
}

TEST(a_leaf_that_saves_nothing_keeps_its_caller_s_registers)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = frame_of(ARCH_SP_REGISTER, 8);
    scene.words[0] = IN(1);
    scene.rules[1] = frame_of(R11, 8);
    scene.copy->sampled[R11] = AT(4);
    scene.words[4] = IN(2);
    scene.rules[2].kind = RULE_ENTRY;
    assert_int_equal(walk(&scene), STACK_WHOLE);
    assert_callers(scene, IN(1) - 1, IN(2) - 1);
}

TEST(a_signal_gives_exact_addresses_and_every_register)
{
    AUTO_SCENE struct scene scene = scene_in(0);
    uint64_t *saved = scene.words + 1 + ARCH_SIGNAL_REGISTERS_OFFSET / sizeof(uint64_t);

    scene.rules[0] = frame_of(ARCH_SP_REGISTER, 8);
    scene.words[0] = IN(1);
    scene.rules[1].kind = RULE_SIGNAL;
    saved[REG_RIP] = IN(2);
    saved[REG_RSP] = AT(100);
    saved[REG_R11] = AT(120);
    scene.rules[2] = frame_of(R11, 8);
    scene.words[120] = IN(3);
    scene.rules[3].kind = RULE_ENTRY;
    assert_int_equal(walk(&scene), STACK_WHOLE);
    assert_callers(scene, IN(1), IN(2), IN(3) - 1);
}

TEST(a_signal_frame_that_leads_to_itself_ends)
{
    AUTO_SCENE struct scene scene = scene_in(0);
    uint64_t *saved = scene.words + ARCH_SIGNAL_REGISTERS_OFFSET / sizeof(uint64_t);

    scene.rules[0].kind = RULE_SIGNAL;
    saved[REG_RIP] = IN(0);
    saved[REG_RSP] = STACK;
    assert_int_equal(walk(&scene), TRUNCATED_BAD_FRAME);
    assert_in_range(scene.frames.len, 0, 2);
}

TEST(each_way_to_run_out_of_stack_has_its_reason)
{
    const struct {
        int32_t frame_bytes;
        bool reaches_top;
        uint32_t end;
    } cases[] = {
        {ARCH_PAGE_BYTES + 8, true, TRUNCATED_STACK_READ},
        {STACK_PAGES * ARCH_PAGE_BYTES + 8, false, TRUNCATED_COPY_SHORT},
        {STACK_PAGES * ARCH_PAGE_BYTES + 8, true, TRUNCATED_BAD_FRAME},
        {0, true, TRUNCATED_BAD_FRAME},
        {-16, true, TRUNCATED_BAD_FRAME},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_SCENE struct scene scene = scene_in(0);

        scene.copy->present_pages = 0xd;
        scene.copy->reaches_top = cases[i].reaches_top;
        scene.rules[0] = frame_of(ARCH_SP_REGISTER, cases[i].frame_bytes);
        assert_int_equal(walk(&scene), cases[i].end);
        assert_int_equal(scene.frames.len, 0);
    }
}

TEST(a_frame_address_in_a_red_zone_that_was_not_copied_is_no_bad_frame)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.copy->reaches_top = true;
    scene.rules[0] = frame_of(ARCH_SP_REGISTER, -8);
    scene.rules[0].kind = RULE_DEREFERENCE;
    assert_int_equal(walk(&scene), TRUNCATED_COPY_SHORT);
}

TEST(a_call_on_another_stack_is_left_to_the_kernel)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = frame_of(ARCH_FP_REGISTER, 16);
    scene.state.registers.fp = STACK / 2;
    assert_int_equal(walk(&scene), TRUNCATED_COPY_SHORT);
}

TEST(a_walk_stops_at_the_frame_limit)
{
    AUTO_SCENE struct scene scene = scene_in(0);

    scene.rules[0] = frame_of(ARCH_SP_REGISTER, 8);
    for (size_t i = 0; i < STACK_WORDS; i++)
        scene.words[i] = IN(0);
    assert_int_equal(walk(&scene), TRUNCATED_TOO_DEEP);
    assert_int_equal(scene.frames.len, USER_MAX_FRAMES - 1);
}

TEST(random_rules_on_random_stacks_end_with_a_reason)
{
    uint64_t seed = 3;
    size_t deepest = 0;

    for (int round = 0; round < 3000; round++) {
        AUTO_SCENE struct scene scene = scene_in(0);

        for (size_t i = 0; i < STACK_WORDS; i++) {
            uint64_t number = random_next(&seed);

            scene.words[i] =
                number % 3 ? IN(number / 3 % FUNCTION_COUNT) : AT(number % STACK_WORDS);
        }
        for (size_t i = 0; i < FUNCTION_COUNT; i++) {
            uint64_t noise[2] = {random_next(&seed), random_next(&seed)};

            scene.rules[i] = frame_of(ARCH_SP_REGISTER, (int32_t)(noise[0] % 64) * 8);
            if (noise[1] % 4 == 0)
                memcpy(&scene.rules[i], noise, sizeof(noise));
            if (noise[1] % 2 == 0)
                scene.rules[i].kind = (uint8_t)(random_next(&seed) % (RULE_CORRUPT + 2));
        }
        assert_in_range(walk(&scene), 0, STACK_WHOLE);
        deepest = MAX(deepest, scene.frames.len);
    }
    assert_true(deepest > 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_and_frame_pointers_mix_and_a_walk_resumes_when_its_table_comes),
        cmocka_unit_test(a_copy_without_a_red_zone_needs_no_slot_that_an_epilogue_has_popped),
        cmocka_unit_test(a_scratch_register_serves_only_a_frame_that_was_interrupted),
        cmocka_unit_test(a_leaf_that_saves_nothing_keeps_its_caller_s_registers),
        cmocka_unit_test(a_signal_gives_exact_addresses_and_every_register),
        cmocka_unit_test(a_signal_frame_that_leads_to_itself_ends),
        cmocka_unit_test(each_way_to_run_out_of_stack_has_its_reason),
        cmocka_unit_test(a_frame_address_in_a_red_zone_that_was_not_copied_is_no_bad_frame),
        cmocka_unit_test(a_call_on_another_stack_is_left_to_the_kernel),
        cmocka_unit_test(a_walk_stops_at_the_frame_limit),
        cmocka_unit_test(random_rules_on_random_stacks_end_with_a_reason),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
