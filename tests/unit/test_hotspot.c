#include "checks.h"
#include "runtime/hotspot/chunk_layout.h"
#include "runtime/hotspot/generated.h"
#include "runtime/hotspot/java_name.h"
#include "runtime/hotspot/vm.h"
#include "unwind/replay.h"

#define HEAP_START 0x7f0000000000ULL
#define HEAP_BYTES (64 * KIB)
#define MAP_START (HEAP_START + HEAP_BYTES - KIB)
#define STACK_START 0x7ffc00000000ULL
#define NMETHOD_BYTES 224

static void check_name(const char *class_name, const char *descriptor, const char *expected)
{
    char name[RUNTIME_TEXT_BYTES];

    assert_true(java_method_name(class_name, "f", descriptor, name));
    assert_string_equal(name, expected);
}

TEST(names_are_spelled_as_in_a_perf_map)
{
    char name[RUNTIME_TEXT_BYTES];

    check_name("a/B", "()V", "a.B.f()");
    check_name("B$C", "(I[[JLa/D;Z)[I", "B$C.f(int, long[][], a.D, boolean)");
    check_name("B", "(La/Cut", "B.f(a.Cut)");
    assert_false(java_method_name("B", "f", "(Q)V", name));
    assert_false(java_method_name("B", "f", "name", name));
    java_source_path("a/b/C$D", "C.java", name);
    assert_string_equal(name, "a/b/C.java");
}

TEST(hidden_classes_have_one_name_in_every_run_and_version)
{
    check_name("a/B$$Lambda$14", "()V", "a.B$$Lambda.f()");
    check_name("a/B$$Lambda$7+0x0000000800c01234", "()V", "a.B$$Lambda.f()");
    check_name("a/B$$Lambda+0x00007f1234001000", "()V", "a.B$$Lambda.f()");
    check_name("a/Form$MH+0x00007f1234001000", "()V", "a.Form$MH.f()");
    check_name("a/B$14", "()V", "a.B$14.f()");
}

TEST(a_long_name_is_cut)
{
    char class_name[1000] = {0};
    char name[RUNTIME_TEXT_BYTES];

    memset(class_name, 'a', sizeof(class_name) - 1);
    assert_true(java_method_name(class_name, "f", "([[[I)V", name));
    assert_int_equal(strlen(name), sizeof(name) - 1);
}

static uint32_t number_in(uint32_t version, const char *bytes, size_t len)
{
    struct vm vm = {.major_version = version};
    struct cursor stream = cursor_over((struct span){(const uint8_t *)bytes, len});
    uint32_t number = vm_stream_number(&vm, &stream);

    return stream.failed ? UINT32_MAX : number;
}

TEST(each_version_has_its_own_compressed_numbers)
{
    assert_int_equal(number_in(17, "\x00", 1), 0);
    assert_int_equal(number_in(17, "\xbf", 1), 191);
    assert_int_equal(number_in(17, "\xc1\x02", 2), 193 + 2 * 64);
    assert_int_equal(number_in(21, "\x01", 1), 0);
    assert_int_equal(number_in(21, "\xc0\x01", 2), 191);
    assert_int_equal(number_in(21, "\x00", 1), UINT32_MAX);
    assert_int_equal(number_in(17, "\xc1", 1), UINT32_MAX);
}

static bool read_heap(void *heap, uint64_t address, void *out, size_t len)
{
    if (address - HEAP_START > HEAP_BYTES || len > HEAP_BYTES - (address - HEAP_START))
        return false;
    memcpy(out, (uint8_t *)heap + (address - HEAP_START), len);
    return true;
}

static uint64_t heap_address(uint64_t *seed)
{
    return HEAP_START + random_next(seed) % HEAP_BYTES / 8 * 8;
}

/* Mostly what would pass for a pointer or a size, so that a reader gets far. */
static uint64_t garbage_word(uint64_t *seed)
{
    switch (random_next(seed) % 8) {
    case 0:
        return random_next(seed);
    case 1:
        return STACK_START + random_next(seed) % ARCH_PAGE_BYTES / 8 * 8;
    case 2:
    case 3:
        return random_next(seed) & 0x0007000700070007;
    case 4:
        return random_next(seed) & 0x0000001f0000001f;
    default:
        return heap_address(seed);
    }
}

static void fill(void *bytes, size_t len, uint64_t *seed)
{
    for (size_t at = 0; at < len; at += 8) {
        uint64_t word = garbage_word(seed);

        memcpy((uint8_t *)bytes + at, &word, sizeof(word));
    }
}

static struct hotspot_layout garbage_layout(uint64_t *seed)
{
    return (struct hotspot_layout){
        .code_cache = {HEAP_START, HEAP_BYTES},
        .interpreter = {HEAP_START, 8 * KIB},
        .method_entries = {HEAP_START + KIB, 2 * KIB},
        .heaps = {{{HEAP_START, HEAP_BYTES}, MAP_START, 0}},
        .segment_shift = 7,
        .block_bytes = 8,
        .nmethod_bytes = NMETHOD_BYTES,
        .interpreter_bcp = X86_INTERPRETER_BCP,
        .code_is_offset = random_next(seed) % 2,
        .entry_is_offset = random_next(seed) % 2,
        .at = {4, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112},
    };
}

static void make_vm(struct vm *vm, uint64_t *seed)
{
    uint64_t *values = vm->tables.values;

    vm->layout = garbage_layout(seed);
    vm->form = 1U << random_next(seed) % 3;
    vm->major_version = random_next(seed) % 2 ? 17 : 25;
    for (size_t id = 0; id < VM_VALUE_COUNT; id++)
        values[id] = random_next(seed) % 64 ? random_next(seed) % 6 * 8 : garbage_word(seed);
    values[VM_SIZE_OF_CONST] = values[VM_SIZE_OF_POOL] = 56;
    values[VM_BLOB_HEADER_SIZE] = 208;
    values[VM_NMETHOD_COMPILE_ID] = 96;
    vm->tables.stub_list = heap_address(seed);
    vm->tables.stubs[0] = (struct vm_stub){heap_address(seed), heap_address(seed)};
    vm->tables.stub_count = 1;
}

TEST(garbage_frames_are_unnamed_or_have_bounded_names)
{
    AUTO_FREE uint8_t *heap = xcalloc(HEAP_BYTES, 1);
    AUTO_FREE struct vm *vm = xcalloc(1, sizeof(*vm));
    AUTO_FREE struct runtime_names *names = xcalloc(1, sizeof(*names));
    uint64_t seed = 1;

    for (int round = 0; round < 50000; round++) {
        struct target_memory memory = {
            .bytes_left = MIB, .reads_left = 4096, .read = read_heap, .context = heap};
        size_t offset = random_next(&seed) % (HEAP_BYTES - KIB) / 8 * 8;
        struct runtime_frame frame = {.object = HEAP_START + offset,
                                      .detail = garbage_word(&seed),
                                      .kind = (uint8_t)(random_next(&seed) % HOTSPOT_INTERPRETER)};

        if (round % 200 == 0) {
            fill(heap, HEAP_BYTES, &seed);
            make_vm(vm, &seed);
        }
        memcpy(heap + offset + 208, &(uint16_t){round % 4 ? NMETHOD_BYTES : 0}, 2);
        memcpy(&frame.check, heap + offset + 96, sizeof(frame.check));
        if (!hotspot_runtime.name_frame(vm, &(struct runtime_target){.memory = &memory}, &frame,
                                        names))
            continue;
        assert_in_range(names->count, 1, RUNTIME_MAX_INLINED);
        assert_in_range(strnlen(names->lines[0].function, RUNTIME_TEXT_BYTES), 1,
                        RUNTIME_TEXT_BYTES - 1);
    }
}

TEST(garbage_tables_are_never_taken_for_a_jvm)
{
    AUTO_FREE uint8_t *heap = xcalloc(HEAP_BYTES, 1);
    struct runtime_file file = {0};
    uint64_t seed = 2;

    for (int round = 0; round < 200; round++) {
        struct target_memory memory = {
            .bytes_left = MIB, .reads_left = 4096, .read = read_heap, .context = heap};
        struct runtime_attachment attachment = {0};

        fill(heap, HEAP_BYTES, &seed);
        for (size_t i = 0; i < 16; i++) {
            bool is_table = i == 0 || i == 7 || i == 11;
            uint64_t value = is_table ? heap_address(&seed) : random_next(&seed) % 7 * 8;

            file.facts[i] = HEAP_START + 8 * i;
            memcpy(heap + 8 * i, &value, sizeof(value));
        }

        AUTO_ERROR struct error *error =
            hotspot_runtime.attach(&(struct runtime_target){&file, 0, &memory}, &attachment);

        assert_true(error || attachment.is_early);
    }
}

TEST(garbage_is_no_class_of_chunks_and_no_interpreter)
{
    AUTO_FREE uint8_t *heap = xcalloc(HEAP_BYTES, 1);
    AUTO_FREE struct vm *vm = xcalloc(1, sizeof(*vm));
    uint64_t seed = 4;

    memset(vm->tables.widths, 8, sizeof(vm->tables.widths));
    for (int round = 0; round < 200; round++) {
        struct target_memory memory = {
            .bytes_left = MIB, .reads_left = 4096, .read = read_heap, .context = heap};
        struct interpreter_code code = {.bytes = {heap, HEAP_BYTES}, .entry_count = 4};

        fill(heap, HEAP_BYTES, &seed);
        make_vm(vm, &seed);
        vm->tables.values[VM_KNOWN_CLASSES] = heap_address(&seed);
        for (size_t i = 0; i < code.entry_count; i++)
            code.entries[i] = (struct hotspot_range){random_next(&seed) % HEAP_BYTES,
                                                     (uint32_t)garbage_word(&seed)};
        assert_int_equal(chunks_describe(&(struct vm_view){vm, &memory}).collector, 0);
        assert_fails(arm64_generated_code.learn_interpreter(&code, vm), "unknown layout");
        assert_fails(x86_generated_code.learn_interpreter(&code, vm), "unknown layout");
    }
}

static const struct unwind_rule *no_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule rule = {.kind = RULE_NONE};

    (void)context, (void)address;
    *reason = STACK_UNFINISHED;
    return &rule;
}

TEST(a_walk_through_garbage_ends)
{
    AUTO_FREE uint8_t *heap = xcalloc(HEAP_BYTES, 1);
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + ARCH_PAGE_BYTES);
    AUTO_FREE struct replay_frames *frames = xcalloc(1, sizeof(*frames));
    uint64_t seed = 3;
    unsigned kinds = 0;

    *copy = (struct stack_copy){
        .start = STACK_START, .end = STACK_START + ARCH_PAGE_BYTES, .present_pages = 1};
    for (int round = 0; round < 20000; round++) {
        struct hotspot_layout layout = garbage_layout(&seed);
        struct replay_runtime runtime = {hotspot_runtime.walker, &layout, read_heap, heap};
        struct replay_progress progress = {0};

        if (round % 200 == 0) {
            fill(heap, HEAP_BYTES, &seed);
            fill(copy->bytes, ARCH_PAGE_BYTES, &seed);
            for (size_t at = 0; at < HEAP_BYTES - KIB; at += 256)
                memcpy(heap + at + layout.at.header_size, &(uint16_t){NMETHOD_BYTES}, 2);
        }
        fill(copy->sampled, sizeof(copy->sampled), &seed);
        copy->sampled[ARCH_SP_REGISTER] = STACK_START + random_next(&seed) % 64 * 8;

        struct walk_state walk = walk_state_at(heap_address(&seed), copy->sampled);

        frames->len = 0;
        assert_int_not_equal(
            replay_walk_runtime(copy, &walk, frames, no_rule, NULL, &runtime, &progress),
            TRUNCATED_TOO_DEEP);
        for (size_t i = 0; i < progress.frames.len; i++) {
            unsigned kind = progress.frames.items[i].kind;

            /* Nothing is known of the code cache at the time of these samples. */
            assert_true(kind != HOTSPOT_COMPILED && kind != HOTSPOT_COMPILED_LEAF);
            kinds |= 1U << (kind & ~HOTSPOT_LOOKED_UP_LATE);
        }
        free(progress.frames.items);
    }
    assert_int_equal(kinds, (2U << HOTSPOT_INTERPRETER) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_spelled_as_in_a_perf_map),
        cmocka_unit_test(hidden_classes_have_one_name_in_every_run_and_version),
        cmocka_unit_test(a_long_name_is_cut),
        cmocka_unit_test(each_version_has_its_own_compressed_numbers),
        cmocka_unit_test(garbage_frames_are_unnamed_or_have_bounded_names),
        cmocka_unit_test(garbage_tables_are_never_taken_for_a_jvm),
        cmocka_unit_test(garbage_is_no_class_of_chunks_and_no_interpreter),
        cmocka_unit_test(a_walk_through_garbage_ends),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
