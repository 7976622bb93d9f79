#include "checks.h"

#include "runtime/php/build.h"
#include "runtime/php/names.h"
#include "unwind/replay.h"

#define BASE 0x10000
#define HEAP_BYTES (16 * KIB)
#define GLOBALS BASE
#define NAMES_PAGE (BASE + HEAP_BYTES - 4 * KIB)
#define OP_COUNT 4

static const struct php_layout layout = {
    .globals = GLOBALS,
    .globals_bailout = 8,
    .globals_call = 16,
    .function_op_count = 80,
    .function_ops = 88,
    .function_source = 152,
    .function_reserved = 200,
    .generator_call = 56,
    .generator_parent = 152,
    .generator_placeholder = 184,
};

struct heap {
    uint8_t bytes[HEAP_BYTES];
    size_t used;
    bool lacks_names_page;
};

static bool heap_read(void *context, uint64_t address, void *out, size_t len)
{
    const struct heap *heap = context;

    if (address - BASE > HEAP_BYTES || len > HEAP_BYTES - (address - BASE) ||
        (heap->lacks_names_page && address + len > NAMES_PAGE))
        return false;
    memcpy(out, heap->bytes + (address - BASE), len);
    return true;
}

static void put(struct heap *heap, uint64_t address, const void *data, size_t len)
{
    memcpy(heap->bytes + (address - BASE), data, len);
}

static void put_word(struct heap *heap, uint64_t address, uint64_t word)
{
    put(heap, address, &word, sizeof(word));
}

static uint64_t allocate(struct heap *heap)
{
    heap->used += PHP_FUNCTION_MAX_BYTES;
    return BASE + heap->used;
}

static uint64_t add_string(struct heap *heap, const char *text, bool is_hashed)
{
    uint64_t address = allocate(heap);
    struct php_string string = {.len = strlen(text)};

    if (is_hashed) {
        string.hash = 5381;
        for (const char *at = text; *at; at++)
            string.hash = string.hash * 33 + (uint8_t)*at;
        string.hash |= 1ULL << 63;
    }
    put(heap, address, &string, sizeof(string));
    put(heap, address + sizeof(string), text, string.len);
    return address;
}

/* As a server does, it gives every request the same addresses. */
static void run_request(struct heap *heap, const char *class, const char *method, const char *file,
                        bool is_hashed)
{
    heap->used = PHP_FUNCTION_MAX_BYTES; /* for the globals */

    struct php_function function = {.type = PHP_USER_FUNCTION};
    struct php_source source = {add_string(heap, file, is_hashed), 10, 20};
    uint64_t address = allocate(heap);
    uint64_t ops = allocate(heap);
    uint64_t caller = 0;

    put(heap, NAMES_PAGE, heap->bytes + (add_string(heap, method, is_hashed) - BASE),
        PHP_FUNCTION_MAX_BYTES);
    function.name = NAMES_PAGE;
    function.scope = allocate(heap);
    put_word(heap, function.scope + PHP_CLASS_NAME, add_string(heap, class, is_hashed));
    put(heap, address, &function, sizeof(function));
    put(heap, address + layout.function_source, &source, sizeof(source));
    put_word(heap, address + layout.function_ops, ops);
    put_word(heap, address + layout.function_op_count, OP_COUNT);
    for (uint64_t i = 0; i < OP_COUNT; i++) {
        struct php_call call = {.opline = ops + i * PHP_OP_BYTES,
                                .function = address,
                                .info = caller ? 0 : PHP_CALL_TOP,
                                .caller = caller};

        put_word(heap, call.opline + PHP_OP_LINE, 11 + i);
        caller = allocate(heap);
        put(heap, caller, &call, sizeof(call));
    }
    put_word(heap, GLOBALS + layout.globals_call, caller);
}

static struct replay_progress walk_thread(struct heap *heap, const void *walker_layout,
                                          uint64_t thread_pointer)
{
    struct stack_copy copy = {0};
    struct replay_runtime runtime = {php_runtime.walker, walker_layout, heap_read, heap};
    struct replay_progress progress = {0};

    replay_walk_heap(&copy, thread_pointer, &runtime, &progress);
    return progress;
}

static struct replay_progress walk(struct heap *heap)
{
    return walk_thread(heap, &layout, 0);
}

static struct runtime_frame sample(struct heap *heap, size_t depth)
{
    struct replay_progress progress = walk(heap);

    assert_int_equal(progress.frames.len, OP_COUNT);

    struct runtime_frame frame = progress.frames.items[depth];

    VEC_FREE(&progress.frames);
    return frame;
}

/* "" for none. */
static const char *name(struct php_names *names, struct heap *heap, struct runtime_frame frame,
                        struct runtime_line *line)
{
    struct target_memory memory = {
        .bytes_left = 16 * KIB, .reads_left = 16, .read = heap_read, .context = heap};

    return php_names_find(names, &layout, &memory, &frame, line) ? line->function : "";
}

TEST(a_caller_has_its_line_and_a_leaf_has_no_stale_one)
{
    struct heap heap = {0};
    struct php_names *names = php_names_new();
    struct runtime_line line;

    run_request(&heap, "A\\B", "run", "/a.php", true);
    assert_string_equal(name(names, &heap, sample(&heap, 1), &line), "A\\B::run");
    assert_string_equal(line.file, "/a.php");
    assert_int_equal(line.start_line, 10);
    assert_int_equal(line.line, 13);
    assert_string_equal(name(names, &heap, sample(&heap, 0), &line), "A\\B::run");
    assert_int_equal(line.line, 0);
    assert_int_equal(sample(&heap, OP_COUNT - 1).flags, RUNTIME_FRAME_IS_ENTRY);
    php_names_free(names);
}

#define LONG "a_name_that_is_longer_than_the_piece_read_at_once_"

TEST(reused_memory_gives_the_name_that_was_sampled_or_none)
{
    static const char *const others[][3] = {
        {"B", LONG "1", "/a.php"}, {"A", LONG "2", "/a.php"}, {"A", LONG "1", "/b.php"}};

    for (size_t i = 0; i < 2 * ARRAY_LEN(others); i++) {
        const char *const *other = others[i / 2];
        struct heap heap = {0};
        struct php_names *names = php_names_new();
        struct runtime_line line;

        run_request(&heap, "A", LONG "1", "/a.php", i % 2);

        struct runtime_frame frame = sample(&heap, 1);

        run_request(&heap, other[0], other[1], other[2], i % 2);
        assert_string_equal(name(names, &heap, frame, &line), "");
        run_request(&heap, "A", LONG "1", "/a.php", i % 2);
        assert_string_equal(name(names, &heap, frame, &line), "A::" LONG "1");
        memset(&heap, 0, sizeof(heap));
        assert_string_equal(name(names, &heap, frame, &line), "A::" LONG "1");
        assert_string_equal(line.file, "/a.php");
        php_names_free(names);
    }
}

TEST(text_that_was_overwritten_under_its_hash_is_no_name)
{
    struct heap heap = {0};
    struct php_names *names = php_names_new();
    struct runtime_line line;

    run_request(&heap, "A", "run", "/a.php", true);

    struct runtime_frame frame = sample(&heap, 1);

    put(&heap, NAMES_PAGE + sizeof(struct php_string), "f", 1);
    assert_string_equal(name(names, &heap, frame, &line), "");
    php_names_free(names);
}

TEST(a_name_whose_page_was_not_mapped_is_read_later)
{
    struct heap heap = {0};
    struct php_names *names = php_names_new();
    struct runtime_line line;

    run_request(&heap, "A", "run", "/a.php", true);
    heap.lacks_names_page = true;

    struct runtime_frame frame = sample(&heap, 1);

    assert_int_equal(frame.kind, PHP_NAME_BY_ADDRESS);
    heap.lacks_names_page = false;
    assert_string_equal(name(names, &heap, frame, &line), "A::run");
    php_names_free(names);
}

TEST(garbage_ends_the_walk_and_never_changes_a_name)
{
    uint64_t seed = 8;
    size_t named = 0;
    size_t unnamed = 0;

    for (int round = 0; round < 2000; round++) {
        struct heap heap = {0};
        struct php_names *names = php_names_new();
        struct runtime_line line;

        run_request(&heap, "A", "run", "/a.php", round % 2);

        struct runtime_frame frame = sample(&heap, 1);

        for (uint64_t left = random_next(&seed) % 200; left; left--) {
            uint64_t word = random_next(&seed);
            uint64_t choices[] = {word, word % 8, BASE + word % heap.used / 8 * 8,
                                  BASE + word % heap.used / 256 * 256};

            put_word(&heap, BASE + random_next(&seed) % (heap.used + 64) / 8 * 8,
                     choices[random_next(&seed) % ARRAY_LEN(choices)]);
        }
        if (*name(names, &heap, frame, &line)) {
            assert_string_equal(line.function, "A::run");
            assert_string_equal(line.file, "/a.php");
            named++;
        } else {
            unnamed++;
        }

        struct replay_progress progress = walk(&heap);

        for (size_t i = 0; i < progress.frames.len && i < 8; i++)
            name(names, &heap, progress.frames.items[i], &line);
        VEC_FREE(&progress.frames);
        php_names_free(names);
    }
    assert_true(named > 100 && unnamed > 100);
}

TEST(a_layout_that_the_walker_cannot_load_is_refused)
{
    struct runtime_file file = {0};
    struct runtime_attachment attachment = {0};
    struct php_layout wrong = layout;

    wrong.function_ops += 4;
    memcpy(file.facts, &wrong, sizeof(wrong));
    assert_fails(php_runtime.attach(&(struct runtime_target){.file = &file}, &attachment),
                 "malformed");
    memcpy(file.facts, &(struct php_build){.layout = layout, .globals.variable = GLOBALS},
           sizeof(struct php_build));
    assert_ok(php_runtime.attach(&(struct runtime_target){.file = &file}, &attachment));
    php_runtime.forget(attachment.state);
}

/* The library's own variable stays 0, because the program has a copy of it. */
TEST(a_thread_has_frames_only_from_resources_that_are_its_own)
{
    enum {
        SLOT = 32,
        COPY = 40,
        UNUSED = 48,
        OFFSET = 64,
        CACHE = 8
    };
    struct heap heap = {0};
    struct target_memory memory = {
        .bytes_left = 16 * KIB, .reads_left = 64, .read = heap_read, .context = &heap};
    struct runtime_file file = {0};
    struct runtime_target target = {.file = &file, .load_bias = BASE, .memory = &memory};
    struct php_build *build = (struct php_build *)file.facts;
    struct runtime_attachment attachment = {0};

    run_request(&heap, "A", "run", "/a.php", true);

    uint64_t resources = allocate(&heap);
    uint64_t threads[] = {allocate(&heap), NAMES_PAGE + KIB};

    put(&heap, resources + OFFSET + layout.globals_call, heap.bytes + layout.globals_call,
        sizeof(uint64_t));
    put_word(&heap, resources + PHP_RESOURCES_THREAD, threads[0]);
    *build = (struct php_build){.layout = layout,
                                .globals = {.variable = UNUSED,
                                            .slot = SLOT,
                                            .block.model = THREAD_BLOCK_FIXED,
                                            .cache_offset = CACHE}};
    build->layout.is_thread_safe = true;

    /* It is early until the dynamic linker and then the engine have each done their part. */
    const uint64_t steps[][2] = {{SLOT, BASE + COPY}, {COPY, OFFSET}};

    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        assert_ok(php_runtime.attach(&target, &attachment));
        assert_true(attachment.is_early);
        put_word(&heap, BASE + steps[i][0], steps[i][1]);
    }
    assert_ok(php_runtime.attach(&target, &attachment));
    assert_false(attachment.is_early);
    for (size_t i = 0; i < ARRAY_LEN(threads); i++) {
        put_word(&heap, threads[i] + CACHE, resources);

        struct replay_progress progress = walk_thread(&heap, attachment.layout, threads[i]);

        assert_int_equal(progress.frames.len, i ? 0 : OP_COUNT);
        VEC_FREE(&progress.frames);
    }
    php_runtime.forget(attachment.state);
}

TEST(garbage_facts_and_memory_give_no_name)
{
    uint64_t seed = 18;
    size_t attached = 0;

    for (int round = 0; round < 500; round++) {
        struct heap heap = {0};
        struct target_memory memory = {
            .bytes_left = MIB, .reads_left = KIB, .read = heap_read, .context = &heap};
        struct runtime_file file = {0};
        struct runtime_target target = {.file = &file, .memory = &memory};
        struct php_build *build = (struct php_build *)file.facts;
        struct runtime_attachment attachment = {0};
        struct runtime_line line;

        for (size_t i = 0; i < (HEAP_BYTES + sizeof(file.facts)) / sizeof(uint64_t); i++) {
            uint64_t word = random_next(&seed);

            word = word >> 62 ? BASE + word % HEAP_BYTES / 8 * 8 : word >> word % 64;
            if (i < RUNTIME_FACTS_WORDS)
                file.facts[i] = word;
            else
                put_word(&heap, BASE + (i - RUNTIME_FACTS_WORDS) * sizeof(word), word);
        }
        if (round % 8) {
            build->layout = layout;
            build->layout.is_thread_safe = round % 2;
            build->globals.block.model %= THREAD_BLOCK_FIXED + 2;
        }

        AUTO_ERROR struct error *error = php_runtime.attach(&target, &attachment);

        if (error || attachment.is_early)
            continue;
        attached++;

        struct replay_progress progress = walk_thread(&heap, attachment.layout, BASE);

        for (size_t i = 0; i < progress.frames.len && i < 8; i++)
            assert_string_equal(name(attachment.state, &heap, progress.frames.items[i], &line), "");
        VEC_FREE(&progress.frames);
        php_runtime.forget(attachment.state);
    }
    assert_true(attached > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layout_that_the_walker_cannot_load_is_refused),
        cmocka_unit_test(a_thread_has_frames_only_from_resources_that_are_its_own),
        cmocka_unit_test(garbage_facts_and_memory_give_no_name),
        cmocka_unit_test(a_caller_has_its_line_and_a_leaf_has_no_stale_one),
        cmocka_unit_test(reused_memory_gives_the_name_that_was_sampled_or_none),
        cmocka_unit_test(text_that_was_overwritten_under_its_hash_is_no_name),
        cmocka_unit_test(a_name_whose_page_was_not_mapped_is_read_later),
        cmocka_unit_test(garbage_ends_the_walk_and_never_changes_a_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
