/* A runtime's walker over a copy of a stack, with a runtime that is made up for the purpose. */
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "unwind/replay_home.h"

#define STACK UINT64_C(0x7ffe00000000)
#define STACK_WORDS 64
#define AT(word) (STACK + (word) * sizeof(uint64_t))
#define JIT_CODE 0x1010
#define LATE_CODE 0x2010
#define ENTRY_CODE 0x3010

/* The heap is a list: the word at each address, from 1, is the next address. */
#define HEAP_WORDS 4

INLINE bool walker_begin(struct walk_home *home)
{
    walker_memory(home)->state[0] = walker_thread_pointer(home);
    return true;
}

INLINE bool walker_next(struct walk_home *home)
{
    uint64_t *link = &walker_memory(home)->state[0];

    if (!walker_push(home, (struct runtime_frame){.object = *link}))
        return false;
    if (!walker_read(home, *link, link, sizeof(*link)))
        walker_note_broken(home);
    return *link;
}

/* A frame of compiled code is two words: its function, and its return address. */
INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    struct runtime_frame frame = {.detail = walker_memory(home)->state[1]++};

    if (rule->kind != RULE_NONE)
        return WALKER_STEP_NATIVE;
    if (!walk_read_word(home, state->registers.sp, &frame.object) ||
        !walk_read_word(home, state->registers.sp + 8, &state->registers.ip))
        return TRUNCATED_STACK_READ;
    state->registers.sp += 16;
    state->was_interrupted = false;
    walker_push(home, frame);
    return STACK_UNFINISHED;
}

static REPLAY_WALKER(toy_walker);

struct scene {
    uint64_t heap[HEAP_WORDS];
    bool has_late_table;
    struct stack_copy *copy;
    uint64_t *words;
    struct walk_state state;
    struct replay_frames frames;
    struct replay_progress progress;
};

static void scene_release(struct scene *scene)
{
    free(scene->copy);
    VEC_FREE(&scene->progress.frames);
}

static struct scene scene_new(void)
{
    struct scene scene = {
        .copy = xcalloc(1, sizeof(struct stack_copy) + STACK_WORDS * sizeof(uint64_t)),
        .state = {.registers = {.ip = JIT_CODE, .sp = STACK}, .was_interrupted = true},
    };

    *scene.copy = (struct stack_copy){.start = STACK, .end = AT(STACK_WORDS), .present_pages = 1};
    scene.words = (uint64_t *)scene.copy->bytes;
    return scene;
}

static bool read_heap(void *context, uint64_t address, void *out, size_t len)
{
    const struct scene *scene = context;

    if (address >= HEAP_WORDS)
        return false;
    memcpy(out, &scene->heap[address], len);
    return true;
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule none = {.kind = RULE_NONE}, entry = {.kind = RULE_ENTRY};
    static const struct unwind_rule leaf = {.kind = RULE_OFFSET,
                                            .base = ARCH_SP_REGISTER,
                                            .cfa_offset = 8,
                                            .saved = {[SAVED_RETURN_ADDRESS] = -8},
                                            .saved_how = SAVED_AT_CFA};
    const struct scene *scene = context;

    *reason = STACK_NEEDS_TABLE;
    if (address >> 12 == LATE_CODE >> 12)
        return scene->has_late_table ? &leaf : NULL;
    return address >> 12 == JIT_CODE >> 12 ? &none : &entry;
}

static uint32_t walk(struct scene *scene)
{
    struct replay_runtime runtime = {&toy_walker, NULL, read_heap, scene};

    return replay_walk_runtime(scene->copy, &scene->state, &scene->frames, find_rule, scene,
                               &runtime, &scene->progress);
}

static void walk_heap(struct scene *scene)
{
    struct replay_runtime runtime = {&toy_walker, NULL, read_heap, scene};

    replay_walk_heap(scene->copy, 1, &runtime, &scene->progress);
}

TEST(a_walker_keeps_its_frames_and_state_while_a_table_is_awaited)
{
    AUTO(scene_release) struct scene scene = scene_new();
    const uint64_t stack[] = {0xaa, LATE_CODE, JIT_CODE, 0xbb, ENTRY_CODE};
    const struct runtime_frame expected[] = {{.object = 0xaa},
                                             {.object = 0xbb, .detail = 2, .native_depth = 2}};

    memcpy(scene.words, stack, sizeof(stack));
    assert_int_equal(walk(&scene), STACK_NEEDS_TABLE);
    scene.has_late_table = true;
    assert_int_equal(walk(&scene), STACK_WHOLE);
    assert_int_equal(scene.frames.len, 3);
    assert_int_equal(scene.progress.frames.len, ARRAY_LEN(expected));
    assert_memory_equal(scene.progress.frames.items, expected, sizeof(expected));
}

TEST(a_walker_that_leaves_the_copy_finds_it_short)
{
    AUTO(scene_release) struct scene scene = scene_new();

    for (size_t word = 1; word < STACK_WORDS; word += 2)
        scene.words[word] = JIT_CODE;
    assert_int_equal(walk(&scene), TRUNCATED_COPY_SHORT);
    assert_int_equal(scene.progress.frames.len, STACK_WORDS / 2);
}

TEST(a_list_in_the_heap_is_whole_broken_or_too_deep)
{
    static const struct {
        uint64_t second_link;
        size_t frames;
        uint32_t end;
    } cases[] = {
        {0, 2, STACK_WHOLE},
        {HEAP_WORDS, 3, TRUNCATED_RUNTIME_FRAME},
        {1, RUNTIME_MAX_FRAMES, TRUNCATED_TOO_DEEP},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(scene_release) struct scene scene = scene_new();

        scene.heap[1] = 2;
        scene.heap[2] = cases[i].second_link;
        walk_heap(&scene);
        assert_int_equal(scene.progress.frames.len, cases[i].frames);
        assert_int_equal(
            walker_stack_end(STACK_WHOLE, scene.progress.is_broken, scene.progress.is_too_deep),
            cases[i].end);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_walker_keeps_its_frames_and_state_while_a_table_is_awaited),
        cmocka_unit_test(a_walker_that_leaves_the_copy_finds_it_short),
        cmocka_unit_test(a_list_in_the_heap_is_whole_broken_or_too_deep),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
