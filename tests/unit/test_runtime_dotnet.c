/* .NET's walker and names, in a process that is made up: one code heap with one method.
 * It is built once for each architecture. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "checks.h"
#include "runtime/dotnet/build.h"
#include "runtime/dotnet/il_offset.h"
#include "runtime/dotnet/method_name.h"
#include "runtime/dotnet/pdb.h"
#include "runtime/original_line.h"
#include "unwind/replay.h"

#define BASE UINT64_C(0x7f0000000000)
#define MEMORY_BYTES 0x10000
#define STACK UINT64_C(0x7ffe00000000)
#define STACK_WORDS 64
#define AT(word) (STACK + (word) * sizeof(uint64_t))

/* Places in the memory. */
#define GLOBALS 0x100
#define NODES 0x800
#define FRAGMENT 0x3000
#define SECTION 0x3100
#define HEAP 0x3200
#define NIBBLES 0x3400
#define HEADER 0x3600
#define METHOD 0x3700
#define NAME 0x3800
#define NATIVE_CALL 0x3900
#define CODE_HEAP 0x4000
#define UNWIND_INFO 0x4040
#define CODE 0x4124
#define CODE_BYTES 0x5000

#define CALLER (BASE + NATIVE_CALL + 8)
#define CALLERS_FP 0xf00d
#define DYNAMIC_NAME 32

struct scene {
    uint8_t memory[MEMORY_BYTES];
    struct target_memory access;
    struct runtime_file file;
    struct runtime_target target;
    struct runtime_attachment attachment;
    uint64_t stack[STACK_WORDS];
    uint64_t sampled[ARCH_REGISTER_COUNT]; /* but for sp */
    struct walk_state state;
    struct runtime_frame frame;
    struct runtime_names names;
};

static bool read_memory(void *context, uint64_t address, void *out, size_t len)
{
    const struct scene *scene = context;

    if (address - BASE >= MEMORY_BYTES || len > MEMORY_BYTES - (address - BASE))
        return false;
    memcpy(out, scene->memory + (address - BASE), len);
    return true;
}

#define PUT(scene, place, type, ...)                                                               \
    memcpy((scene)->memory + (place), &(type){__VA_ARGS__}, sizeof(type))
#define PUT_TEXT(scene, place, text) memcpy((scene)->memory + (place), text, sizeof(text) - 1)

static void put_section(struct scene *scene)
{
    uint64_t node = NODES;

    PUT(scene, GLOBALS, uint64_t, BASE + NODES);
    for (int level = DOTNET_MAP_LEVELS - 1; level >= 0; level--, node += 0x800) {
        size_t index = (uint8_t)(BASE >> (DOTNET_MAP_LEAF_BITS + level * DOTNET_MAP_LEVEL_BITS));

        PUT(scene, node + index * 8, uint64_t, BASE + (level ? node + 0x800 : FRAGMENT));
    }
    PUT(scene, FRAGMENT, struct dotnet_fragment, 0, BASE + CODE_HEAP, BASE + MEMORY_BYTES,
        BASE + SECTION);
    PUT(scene, SECTION, struct dotnet_section, BASE + CODE_HEAP, BASE + MEMORY_BYTES,
        DOTNET_SECTION_CODE_HEAP | DOTNET_SECTION_COLLECTIBLE, .heap = BASE + HEAP);
    PUT(scene, HEAP, struct dotnet_heap, .start = BASE + CODE_HEAP, .end = BASE + MEMORY_BYTES,
        .map_base = BASE + CODE_HEAP, .nibble_map = BASE + NIBBLES);
}

#if ARCH_HAS_LINK_REGISTER

#define FUNCTION(begin, bytes, info)                                                               \
    {                                                                                              \
        begin, info                                                                                \
    }

/* The method's instructions, which the walker knows only by their unwind codes:
 *
 *   0  stp x19, x20, [sp, #-32]!       8  mov sp, x29
 *   1  stp x21, x22, [sp, #16]         9  ldp x29, x30, [sp], #16
 *   2  stp x29, x30, [sp, #-16]!      10  ldp x21, x22, [sp, #16]
 *   3  mov x29, sp                    11  ldp x19, x20, [sp], #32
 *   4  sub sp, sp, #32                12  ret */
static void put_code(struct scene *scene)
{
    PUT(scene, NATIVE_CALL + 4, uint32_t, 0x94000000);
    PUT(scene, UNWIND_INFO, uint32_t, 2 << 27 | 1 << 22 | CODE_BYTES / 4);
    PUT(scene, UNWIND_INFO + 4, uint32_t, 2 << 22 | 8);
    PUT_TEXT(scene, UNWIND_INFO + 8, "\xc0\x02\xe1\x81\xe6\x24\xe4\xe4");
}

#else

#define FUNCTION(begin, bytes, info)                                                               \
    {                                                                                              \
        begin, (begin) + (bytes), info                                                             \
    }

static void put_code(struct scene *scene)
{
    PUT_TEXT(scene, NATIVE_CALL + 3, "\xe8\0\0\0\0");
    PUT_TEXT(scene, UNWIND_INFO, "\x01\x07\x03\x00\x07\x12\x03\xf0\x01\x50");
    PUT_TEXT(scene, CODE,
             "\x55"             /*  0: push %rbp */
             "\x41\x57"         /*  1: push %r15 */
             "\x48\x83\xec\x10" /*  3: sub $16, %rsp */
             "\xff\xe0"         /*  7: jmp *%rax, of a switch */
             "\xe9\x00\x01\0\0" /*  9: jmp, within the method */
             "\x48\x83\xc4\x10" /* 14: add $16, %rsp */
             "\x41\x5f"         /* 18: pop %r15 */
             "\x5d"             /* 20: pop %rbp */
             "\xc3"             /* 21: ret */
             "\x48\xff\xe0"     /* 22: jmp *%rax, of a tail call */
             "\xe9\0\0\x10\0"); /* 25: jmp, to another method */
}

#endif

static void put_method(struct scene *scene)
{
    PUT(scene, NIBBLES + 4, uint32_t, 0x02000000);
    PUT(scene, CODE - 8, uint64_t, BASE + HEADER);
    PUT(scene, HEADER, struct dotnet_code_header, .method = BASE + METHOD, .function_count = 1,
        .first_function = FUNCTION(CODE - CODE_HEAP, CODE_BYTES, UNWIND_INFO - CODE_HEAP));
    PUT(scene, METHOD, struct dotnet_method, .flags = DOTNET_METHOD_IS_DYNAMIC);
    PUT(scene, METHOD + DYNAMIC_NAME, uint64_t, BASE + NAME);
    PUT_TEXT(scene, NAME, "first");
}

static struct scene *scene_new(void)
{
    struct scene *scene = xcalloc(1, sizeof(*scene));

    put_section(scene);
    put_method(scene);
    put_code(scene);
    scene->sampled[ARCH_FP_REGISTER] = CALLERS_FP;
    *(struct dotnet_facts *)scene->file.facts =
        (struct dotnet_facts){GLOBALS, 9, {.dynamic_name = DYNAMIC_NAME}};
    scene->access = (struct target_memory){
        .bytes_left = SIZE_MAX, .reads_left = SIZE_MAX, .read = read_memory, .context = scene};
    scene->target = (struct runtime_target){&scene->file, BASE, &scene->access};
    return scene;
}

static void scene_release(struct scene **scene)
{
    if ((*scene)->attachment.state)
        dotnet_runtime.forget((*scene)->attachment.state);
    free(*scene);
}

#define AUTO_SCENE AUTO(scene_release)

static struct error *attach(struct scene *scene)
{
    return dotnet_runtime.attach(&scene->target, &scene->attachment);
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule none = {.kind = RULE_NONE}, entry = {.kind = RULE_ENTRY};

    (void)context, (void)reason;
    return address >= BASE + CODE_HEAP ? &none : &entry;
}

/* From an offset in the method, with the stack pointer at a word. Keeps the first frame. */
static uint32_t walk(struct scene *scene, uint64_t offset, size_t word)
{
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + sizeof(scene->stack));
    struct replay_runtime runtime = {dotnet_runtime.walker, scene->attachment.layout, read_memory,
                                     scene};
    struct replay_progress progress = {0};
    struct replay_frames frames = {0};

    *copy = (struct stack_copy){.start = STACK, .end = AT(STACK_WORDS), .present_pages = 1};
    memcpy(copy->bytes, scene->stack, sizeof(scene->stack));
    scene->sampled[ARCH_SP_REGISTER] = AT(word);
    memcpy(copy->sampled, scene->sampled, sizeof(scene->sampled));
    scene->state = walk_state_at(BASE + CODE + offset, scene->sampled);

    uint32_t end =
        replay_walk_runtime(copy, &scene->state, &frames, find_rule, NULL, &runtime, &progress);

    scene->frame = progress.frames.len ? progress.frames.items[0] : (struct runtime_frame){0};
    VEC_FREE(&progress.frames);
    return end;
}

/* Or "". */
static const char *name_of(struct scene *scene, struct runtime_frame frame)
{
    memset(scene->names.lines, 0, sizeof(scene->names.lines[0]));
    return dotnet_runtime.name_frame(scene->attachment.state, &scene->target, &frame, &scene->names)
               ? scene->names.lines[0].function
               : "";
}

#if ARCH_HAS_LINK_REGISTER

#define CALLERS_EXTRA 0xbeef

/* For a frame that is still empty. */
static void put_return_address(struct scene *scene, uint64_t address)
{
    scene->sampled[ARCH_LINK_REGISTER] = address;
}

/* A caller's value is only ever in one place: its register, or else the stack. */
static void assert_leaves(struct scene *scene, uint64_t instruction, size_t words, bool has_fp)
{
    bool has_record = words > 4;

    scene->stack[16] = words ? CALLERS_EXTRA : 0;
    scene->sampled[ARCH_EXTRA_REGISTER] = words ? 0 : CALLERS_EXTRA;
    scene->stack[15] = has_record ? CALLER : 0;
    scene->stack[14] = has_record ? CALLERS_FP : 0;
    scene->sampled[ARCH_LINK_REGISTER] = has_record ? 0 : CALLER;
    scene->sampled[ARCH_FP_REGISTER] = has_fp ? AT(14) : has_record ? 0 : CALLERS_FP;
    assert_int_equal(walk(scene, 4 * instruction, 20 - words), STACK_WHOLE);
    assert_int_equal(scene->state.registers.sp, AT(20));
    assert_int_equal(scene->state.registers.fp, CALLERS_FP);
    assert_int_equal(scene->state.registers.extra, CALLERS_EXTRA);
    assert_int_equal(scene->frame.detail, 4 * instruction);
}

TEST(every_instruction_of_a_method_leads_to_its_caller)
{
    const size_t words[] = {0, 4, 4, 6, 6, 10, 10, 18, 18, 6, 4, 4, 0, 10}; /* of the frame */
    AUTO_SCENE struct scene *scene = scene_new();

    assert_ok(attach(scene));
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        assert_leaves(scene, i, words[i], (i >= 4 && i <= 8) || i == 13);
}

TEST(an_epilogue_that_ends_its_method_is_found_without_a_table)
{
    const size_t words[] = {0, 4, 4, 6, 10, 10};
    AUTO_SCENE struct scene *scene = scene_new();

    PUT(scene, UNWIND_INFO, uint32_t, 1 << 21 | CODE_BYTES / 4);
    PUT(scene, UNWIND_INFO + 4, uint32_t, 2 << 16 | 2); /* the header's long form */
    assert_ok(attach(scene));
    for (size_t back = 0; back < ARRAY_LEN(words); back++)
        assert_leaves(scene, CODE_BYTES / 4 - 1 - back, words[back], back >= 4);
}

TEST(an_unknown_unwind_code_ends_the_stack)
{
    AUTO_SCENE struct scene *scene = scene_new();

    PUT_TEXT(scene, UNWIND_INFO + 12, "\xe8");
    assert_ok(attach(scene));
    scene->stack[15] = CALLER;
    scene->sampled[ARCH_FP_REGISTER] = AT(14);
    assert_int_equal(walk(scene, 24, 10), TRUNCATED_RUNTIME_FRAME);
}

#else

static void put_return_address(struct scene *scene, uint64_t address)
{
    scene->stack[10] = address;
}

TEST(every_instruction_of_a_method_leads_to_its_caller)
{
    const struct {
        uint64_t offset;
        size_t words; /* of the frame, below the return address */
    } places[] = {{0, 0},  {1, 1},  {3, 2},  {7, 4},  {9, 4},  {14, 4},
                  {18, 2}, {20, 1}, {21, 0}, {22, 0}, {25, 0}, {CODE_BYTES - 1, 4}};
    AUTO_SCENE struct scene *scene = scene_new();

    assert_ok(attach(scene));
    scene->stack[9] = CALLERS_FP;
    scene->stack[10] = CALLER;
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        assert_int_equal(walk(scene, places[i].offset, 10 - places[i].words), STACK_WHOLE);
        assert_int_equal(scene->state.registers.sp, AT(11));
        assert_int_equal(scene->state.registers.fp, CALLERS_FP);
        assert_int_equal(scene->frame.detail, places[i].offset);
    }
}

#endif

TEST(a_precompiled_function_is_found_and_a_gap_is_a_stub)
{
    const uint32_t step = CODE_BYTES + 16;
    const uint32_t first = CODE - CODE_HEAP;
    AUTO_SCENE struct scene *scene = scene_new();

    assert_ok(attach(scene));
    PUT(scene, SECTION, struct dotnet_section, BASE + CODE_HEAP, BASE + 4 * MEMORY_BYTES,
        .module = BASE + HEAP);
    PUT(scene, FRAGMENT + offsetof(struct dotnet_fragment, end), uint64_t, BASE + 4 * MEMORY_BYTES);
    PUT(scene, HEAP, uint64_t, BASE + HEADER);
    PUT(scene, HEADER, struct dotnet_image_info, .module = BASE + HEAP, .functions = BASE + NIBBLES,
        .function_count = 3);
    put_return_address(scene, CALLER);
    for (uint32_t i = 0; i < 3; i++) {
        struct dotnet_function function =
            FUNCTION(first + i * step, CODE_BYTES, UNWIND_INFO - CODE_HEAP);

        memcpy(scene->memory + NIBBLES + i * sizeof(function), &function, sizeof(function));
    }
    for (uint64_t i = 0; i < 3; i++) {
        assert_int_equal(walk(scene, i * step, 10), STACK_WHOLE);
        assert_int_equal(scene->frame.kind, DOTNET_PRECOMPILED);
        assert_int_equal(scene->frame.detail, i);
        assert_int_equal(walk(scene, i * step + CODE_BYTES, 10), STACK_WHOLE);
        assert_int_equal(scene->frame.kind, DOTNET_STUB);
    }
}

TEST(a_return_address_that_follows_no_call_is_no_caller)
{
    AUTO_SCENE struct scene *scene = scene_new();

    assert_ok(attach(scene));
    put_return_address(scene, CALLER + 16);
    assert_int_equal(walk(scene, 0, 10), TRUNCATED_RUNTIME_FRAME);
    assert_int_equal(scene->frame.object, BASE + CODE);
}

TEST(a_freed_method_does_not_take_the_name_of_the_next_at_its_addresses)
{
    AUTO_SCENE struct scene *scene = scene_new();

    assert_ok(attach(scene));
    walk(scene, 0, 10);
    assert_string_equal(name_of(scene, scene->frame), "first [guess]");
    scene->frame.kind = DOTNET_COLLECTIBLE;
    assert_string_equal(name_of(scene, scene->frame), "first");
    PUT_TEXT(scene, NAME, "other");
    assert_string_equal(name_of(scene, scene->frame), "");
}

TEST(a_runtime_that_has_not_started_is_early_and_another_layout_is_refused)
{
    AUTO_SCENE struct scene *scene = scene_new();

    PUT(scene, GLOBALS, uint64_t, 0);
    assert_ok(attach(scene));
    assert_true(scene->attachment.is_early);
    put_section(scene);
    PUT(scene, SECTION, uint64_t, 1);
    assert_fails(attach(scene), "unknown layout");
}

/* Half of it points back into the memory. */
static void fill_with_garbage(struct scene *scene, uint64_t *seed)
{
    for (size_t place = 0; place < MEMORY_BYTES; place += 8) {
        uint64_t word = random_next(seed);

        PUT(scene, place, uint64_t, word & 1 ? word : BASE + word % MEMORY_BYTES / 8 * 8);
    }
}

TEST(garbage_memory_and_facts_give_no_name)
{
    for (uint64_t round = 1; round <= 100; round++) {
        AUTO_SCENE struct scene *scene = scene_new();
        AUTO_SCENE struct scene *other = scene_new();
        uint64_t seed = round;

        assert_ok(attach(scene));
        fill_with_garbage(scene, &seed);
        if (round % 2)
            put_section(scene);
        for (uint8_t kind = 0; kind < 8; kind++) {
            struct runtime_frame frame = {BASE + random_next(&seed) % MEMORY_BYTES / 8 * 8,
                                          random_next(&seed) % 64, (uint32_t)seed, .kind = kind};

            assert_string_equal(name_of(scene, frame), kind == DOTNET_STUB ? "[stub]" : "");
            walk(scene, random_next(&seed) % CODE_BYTES, kind);
            if (scene->frame.kind != DOTNET_STUB)
                assert_string_equal(name_of(scene, scene->frame), "");
            dotnet_il_offset(&scene->access, 8U + kind % 3, frame.object, frame.detail);
        }
        fill_with_garbage(other, &seed);
        for (size_t i = round % 2; i < RUNTIME_FACTS_WORDS; i++)
            other->file.facts[i] = random_next(&seed);
        error_free(attach(other));
        assert_null(other->attachment.state);
    }
}

/* One generic type with one method, and the tables of a PDB for it. */
static const char metadata[] =
    "BSJB\1\0\1\0\0\0\0\0\4\0\0\0v4\0\0\0\0\4\0"
    "\x5c\0\0\0\x5c\0\0\0#~\0\0"
    "\xb8\0\0\0\x16\0\0\0#Strings\0\0\0\0"
    "\xce\0\0\0\x2c\0\0\0#Blob\0\0\0"
    "\xfa\0\0\0\x14\0\0\0#Pdb\0\0\0\0"
    "\0\0\0\0"
    /* The tables' header, their counts of rows, and those. */
    "\0\0\0\0\2\0\0\1\x44\0\0\0\0\4\3\0\0\0\0\0\0\0\0\0"
    "\1\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0"
    "\1\0\0\0\6\0\1\0\0\0\1\0\1\0"
    "\0\0\0\0\0\0\0\0\x0e\0\1\0\1\0"
    "\0\0\0\0\2\0\x14\0"
    "\x19\0\0\0\0\0\0\0"
    "\1\0\x1d\0"
    "\0Shop\0Shelf`1\0Order\0T\0"
    /* A signature, the two parts of a path, that path, and sequence points. */
    "\0\x0e\x20\3\1\x10\x0a\x1d\x13\0\x15\x12\4\1\x0e\x08"
    "\3src\4S.cs\3/\x10\x14"
    "\x0e\0\0\0\1\x0a\1\5\0\0\4\0\1\6\0"
    "an id of twenty byte";

#define PDB_ID "an id of twenty byte"

static bool describe(struct bytes *bytes, uint32_t il_offset, struct runtime_line *out)
{
    struct reader reader;
    struct metadata tables;
    char name[RUNTIME_TEXT_BYTES];
    struct frame_line line = {name, "", .start = 1, .position = (int32_t)il_offset};
    AUTO_BYTES struct bytes block = {0};
    AUTO_ERROR struct error *error = pdb_tabulate(bytes, (const uint8_t *)PDB_ID, &block);
    struct source_table table;

    *out = (struct runtime_line){0};
    reader_open_bytes(&reader, bytes);
    if (error || !metadata_open(&reader, 0, &tables) ||
        !dotnet_method_name((struct metadata_view){&tables, &reader}, 1, 1, name))
        return false;
    assert_true(source_table_open(bytes_span(&block), &table));
    return original_line(&table, true, &line, out);
}

TEST(metadata_gives_a_name_and_a_pdb_gives_lines)
{
    AUTO_BYTES struct bytes bytes = {0};
    const uint32_t lines[][2] = {{0, 10}, {4, 10}, {5, 0}, {9, 13}, {IL_OFFSET_UNKNOWN, 0}};
    struct runtime_line line;

    VEC_APPEND(&bytes, metadata, sizeof(metadata));
    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        assert_true(describe(&bytes, lines[i][0], &line));
        assert_string_equal(line.function,
                            "Shop.Shelf<T>.Order(ref long, T[], Shop.Shelf<string>)");
        assert_string_equal(line.file, "src/S.cs");
        assert_int_equal(line.start_line, 10);
        assert_int_equal(line.line, lines[i][1]);
    }
}

TEST(damaged_metadata_is_read_within_its_bounds)
{
    AUTO_BYTES struct bytes bytes = {0};
    struct runtime_line line;
    uint64_t seed = 1;
    size_t refused = 0;

    for (int round = 0; round < 20000; round++) {
        bytes.len = 0;
        VEC_APPEND(&bytes, metadata, sizeof(metadata));
        for (int count = 0; count <= round % 3; count++) {
            uint64_t word = random_next(&seed);

            bytes.items[word % bytes.len] = (uint8_t)((word >> 56) >> round % 4);
        }
        refused += !describe(&bytes, 9, &line);
    }
    assert_in_range(refused, 2000, 18000);
}

TEST(a_damaged_table_from_the_worker_is_read_within_its_bounds)
{
    AUTO_BYTES struct bytes pdb = {0};
    AUTO_BYTES struct bytes block = {0};
    struct frame_line line = {"f", "", .start = 1, .position = 9};
    uint64_t seed = 1;
    size_t found = 0;

    VEC_APPEND(&pdb, metadata, sizeof(metadata));
    assert_null(pdb_tabulate(&pdb, (const uint8_t *)PDB_ID, &block));
    for (int round = 0; round < 5000; round++) {
        AUTO_FREE uint8_t *copy = xmemdup(block.items, block.len);
        uint64_t word = random_next(&seed);
        struct source_table table;
        struct runtime_line out;

        copy[word % block.len] = (uint8_t)((word >> 56) >> round % 8);
        found += source_table_open((struct span){copy, block.len}, &table) &&
                 original_line(&table, true, &line, &out);
    }
    assert_in_range(found, 500, 4500);
}

/* Returns the size of the table, or -1 for an error. */
static ssize_t run_job(struct pdb_request request, const void *copy, size_t copy_bytes)
{
    AUTO_FD int copy_fd = memfd_create("copy", 0);
    AUTO_FD int pdb_fd = memfd_create("pdb", 0);
    AUTO_BYTES struct bytes table = {0};

    assert_int_equal(write(copy_fd, copy, copy_bytes), copy_bytes);
    assert_int_equal(write(pdb_fd, metadata, sizeof(metadata)), sizeof(metadata));

    AUTO_ERROR struct error *error =
        pdb_job((int[]){copy_fd, pdb_fd}, (struct span){(const uint8_t *)&request, sizeof(request)},
                &table);

    return error ? -1 : (ssize_t)table.len;
}

/* The copy is made after the file is opened, so another program's memory means other rights. */
TEST(a_pdb_file_counts_only_with_its_id_and_while_the_process_still_holds_that)
{
    struct pdb_request request = {0};

    memcpy(request.id, PDB_ID, PDB_ID_BYTES);
    assert_true(run_job(request, PDB_ID, PDB_GUID_BYTES) > 0);
    assert_int_equal(run_job(request, "another program's", PDB_GUID_BYTES), 0);
    assert_int_equal(run_job(request, "", 0), 0);
    request.id[PDB_ID_BYTES - 1]++;
    assert_int_equal(run_job(request, PDB_ID, PDB_GUID_BYTES), -1);
}

TEST(an_embedded_pdb_has_to_have_the_size_that_it_states)
{
    const uint32_t len = sizeof(metadata);
    const uint32_t stated[] = {len, len - 1, len + 1, 0, UINT32_MAX};
    const uint32_t lengths = len | ~len << 16; /* of a block of deflate that is stored */
    struct pdb_request request = {.is_embedded = true};

    memcpy(request.id, PDB_ID, PDB_ID_BYTES);
    for (size_t i = 0; i < ARRAY_LEN(stated); i++) {
        AUTO_BYTES struct bytes packed = {0};

        VEC_APPEND(&packed, "MPDB", 4);
        VEC_APPEND(&packed, &stated[i], sizeof(*stated));
        VEC_PUSH(&packed, 1);
        VEC_APPEND(&packed, &lengths, sizeof(lengths));
        VEC_APPEND(&packed, metadata, len);
        assert_int_equal(run_job(request, packed.items, packed.len) > 0, stated[i] == len);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_of_a_method_leads_to_its_caller),
#if ARCH_HAS_LINK_REGISTER
        cmocka_unit_test(an_epilogue_that_ends_its_method_is_found_without_a_table),
        cmocka_unit_test(an_unknown_unwind_code_ends_the_stack),
#endif
        cmocka_unit_test(a_precompiled_function_is_found_and_a_gap_is_a_stub),
        cmocka_unit_test(a_return_address_that_follows_no_call_is_no_caller),
        cmocka_unit_test(a_freed_method_does_not_take_the_name_of_the_next_at_its_addresses),
        cmocka_unit_test(a_runtime_that_has_not_started_is_early_and_another_layout_is_refused),
        cmocka_unit_test(garbage_memory_and_facts_give_no_name),
        cmocka_unit_test(metadata_gives_a_name_and_a_pdb_gives_lines),
        cmocka_unit_test(damaged_metadata_is_read_within_its_bounds),
        cmocka_unit_test(a_damaged_table_from_the_worker_is_read_within_its_bounds),
        cmocka_unit_test(a_pdb_file_counts_only_with_its_id_and_while_the_process_still_holds_that),
        cmocka_unit_test(an_embedded_pdb_has_to_have_the_size_that_it_states),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
