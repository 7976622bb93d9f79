#include "checks.h"

#include "runtime/ruby/build.h"
#include "runtime/ruby/layout.h"
#include "runtime/ruby/lines.h"
#include "unwind/replay.h"

/* A process of Ruby 3.4. */
#define BASE 0x100000
#define HEAP_BYTES (32 * KIB)
#define DATA BASE
#define VM_POINTER (DATA + 8)
#define COMPLEX_POINTER (DATA + 16)
#define GLOBAL_SYMBOLS (DATA + 64)
#define THREAD_POINTER (DATA + 256)
#define FRAME_BYTES 56
#define VM_STACK_BYTES 1024
#define STACK_TOP 0x7f0000000000
#define COLLECTING 0x20

#define STRING 0x05
#define ARRAY 0x07
#define CLASS 0x02
#define FROZEN 0x800
#define INTERNED 0x20000000
#define SINGLETON 0x2000
#define ORDER_ID (300 << 4)
#define EACH_ID (301 << 4)

struct process {
    uint8_t bytes[HEAP_BYTES];
    size_t used;
    uint64_t context, collector, running_context, locals, method, body;
    struct runtime_file file;
    struct target_memory memory;
    struct runtime_target target;
    struct runtime_attachment attachment;
};

static bool read_heap(void *context, uint64_t address, void *out, size_t len)
{
    const struct process *process = context;

    if (address - BASE > HEAP_BYTES || len > HEAP_BYTES - (address - BASE))
        return false;
    memcpy(out, process->bytes + (address - BASE), len);
    return true;
}

static void put(struct process *process, uint64_t address, uint64_t word)
{
    memcpy(process->bytes + (address - BASE), &word, sizeof(word));
}

static uint64_t allocate(struct process *process, size_t bytes)
{
    process->used += bytes;
    assert_true(process->used <= HEAP_BYTES);
    return BASE + process->used - bytes;
}

static uint64_t add_words(struct process *process, size_t bytes, const uint64_t words[8])
{
    uint64_t address = allocate(process, bytes);

    memcpy(process->bytes + (address - BASE), words, bytes < 64 ? bytes : 64);
    return address;
}

#define ADD(bytes, ...) add_words(process, bytes, (const uint64_t[8]){__VA_ARGS__})

static uint64_t add_string(struct process *process, const char *text)
{
    uint64_t string = ADD(64, STRING | FROZEN | INTERNED, 0, strlen(text));

    memcpy(process->bytes + (string - BASE) + 24, text, strlen(text));
    return string;
}

static uint64_t add_class(struct process *process, const char *name)
{
    uint64_t singleton = ADD(160, CLASS | SINGLETON);
    uint64_t class = ADD(160, CLASS, singleton);

    put(process, singleton + 128, class);
    put(process, class + 152, add_string(process, name));
    return class;
}

/* Its code has four words, all on the line after its first. Sets `body`. */
static uint64_t add_iseq(struct process *process, const char *label, uint64_t line, uint64_t method)
{
    uint64_t body = process->body = ADD(192, 4ULL << 32, allocate(process, 32));
    uint64_t iseq = ADD(40, RUBY_MEMO_ISEQ, 0, body);

    put(process, body + 64, add_string(process, "/shop.rb"));
    put(process, body + 80, add_string(process, label));
    put(process, body + 88, line);
    put(process, body + 112, ADD(16, line + 1));
    put(process, body + 128, 1);
    put(process, body + 168, method ?: iseq);
    return iseq;
}

/* Returns its environment. Its pc is in the code of `body`. */
static uint64_t push_frame(struct process *process, uint64_t iseq, struct ruby_environment fields)
{
    struct ruby_context *context = (void *)(process->bytes + (process->context - BASE));
    uint64_t environment = process->locals + RUBY_ENVIRONMENT_BIAS;
    struct ruby_control_frame frame = {process->body - 16, .iseq = iseq,
                                       .environment = environment};

    memcpy(process->bytes + (process->locals - BASE), &fields, sizeof(fields));
    process->locals += sizeof(fields);
    context->frame -= FRAME_BYTES;
    memcpy(process->bytes + (context->frame - BASE), &frame, sizeof(frame));
    return environment;
}

static void add_names(struct process *process)
{
    uint64_t entries = allocate(process, 8 * KIB);

    put(process, entries + 16ULL * '+', add_string(process, "+"));
    put(process, entries + EACH_ID, add_string(process, "each"));
    put(process, GLOBAL_SYMBOLS, 5000);
    put(process, GLOBAL_SYMBOLS + 8, BASE);
    put(process, GLOBAL_SYMBOLS + 16,
        ADD(40, ARRAY | 0x2000 | 1 << 15, 0, ADD(40, ARRAY, 0, 1024, 0, entries)));
    put(process, COMPLEX_POINTER, add_class(process, "Complex"));
}

static void add_main_thread(struct process *process)
{
    uint64_t vm = allocate(process, 64);
    uint64_t thread = ADD(64, [4] = vm);
    uint64_t stack = process->locals = allocate(process, VM_STACK_BYTES);

    process->context = ADD(256, stack, VM_STACK_BYTES / 8, stack + VM_STACK_BYTES, [6] = thread);
    process->collector = allocate(process, 24);
    process->running_context = ADD(32, 0, process->context, thread) + 8;
    put(process, process->context + 144, STACK_TOP);
    put(process, process->context + 160, MIB);
    put(process, thread + 48, process->context);
    put(process, vm + 24, 1);
    put(process, vm + 32, process->running_context - 8);
    put(process, vm + 40, thread);
    put(process, vm + 56, process->collector);
    put(process, VM_POINTER, vm);
    put(process, THREAD_POINTER - 16, process->context);
    put(process, THREAD_POINTER - 8, thread);
}

/* Shelf#order has called Array#each, which runs its block. */
static void add_frames(struct process *process)
{
    const uint64_t outermost = RUBY_ENVIRONMENT_IS_OUTERMOST;

    push_frame(process, add_iseq(process, "<main>", 0, 0),
               (struct ruby_environment){.flags = RUBY_MAGIC_DUMMY});

    uint64_t order = add_iseq(process, "order", 10, 0);

    process->method = ADD(40, RUBY_MEMO_METHOD, 0, ADD(48, 0, order, [5] = 1), ORDER_ID,
                          add_class(process, "Shelf"));

    uint64_t locals = push_frame(
        process, order,
        (struct ruby_environment){ADD(40, RUBY_MEMO_SPECIAL_VARIABLES, process->method), 0,
                                  RUBY_MAGIC_METHOD | RUBY_FRAME_FINISHES | outermost});
    uint64_t each = ADD(40, RUBY_MEMO_METHOD, 0, ADD(48, 1, 0x5000, [4] = EACH_ID, 2), EACH_ID,
                        add_class(process, "Array"));

    push_frame(process, 0, (struct ruby_environment){each, 0, RUBY_MAGIC_C_METHOD | outermost});
    push_frame(process, add_iseq(process, "block in order", 20, order),
               (struct ruby_environment){0, locals | 1, RUBY_MAGIC_BLOCK | RUBY_FRAME_FINISHES});
}

static struct process *process_new(void)
{
    struct process *process = xcalloc(1, sizeof(*process));
    struct ruby_build build = {
        .major = 3,
        .minor = 4,
        .thread_block = {.offset = -16, .model = THREAD_BLOCK_FIXED},
        .context_slot_count = 2,
        .engine = {0x1000, 0x8000},
        .data = {DATA, 128},
        .loop = {{0x1000, 0x100}, {0x2000, 0x100}},
        .collector = {{VM_POINTER, 56, 16}, 3, 5},
        .complex_class = COMPLEX_POINTER,
    };

    process->used = 512;
    add_names(process);
    add_main_thread(process);
    add_frames(process);
    memcpy(process->file.facts, &build, sizeof(build));
    process->memory = (struct target_memory){.read = read_heap, .context = process};
    process->target = (struct runtime_target){&process->file, 0, &process->memory};
    return process;
}

static void process_free(struct process *process)
{
    if (process->attachment.state)
        ruby_runtime.forget(process->attachment.state);
    free(process);
}

static struct error *attach(struct process *process)
{
    process->memory.reads_left = 32768;
    process->memory.bytes_left = 32 * MIB;
    return ruby_runtime.attach(&process->target, &process->attachment);
}

static struct replay_progress walk(struct process *process, uint64_t sp)
{
    struct replay_runtime runtime = {ruby_runtime.walker, process->attachment.layout, read_heap,
                                     process};
    struct stack_copy copy = {.sampled[ARCH_SP_REGISTER] = sp};
    struct replay_progress progress = {0};

    replay_walk_heap(&copy, THREAD_POINTER, &runtime, &progress);
    return progress;
}

/* Each frame as "NAME:LINE;", or "?;". Valid until the next call. */
static const char *describe(struct process *process, const struct replay_progress *progress)
{
    static struct runtime_names names;
    static char text[4 * KIB];
    size_t len = 0;

    text[0] = '\0';
    for (size_t i = 0; i < progress->frames.len && i < 6; i++) {
        process->memory.reads_left = 8192;
        names.lines[0].line = 0;
        if (ruby_runtime.name_frame(process->attachment.state, &process->target,
                                    &progress->frames.items[i], &names))
            len +=
                (size_t)sprintf(text + len, "%s:%u;", names.lines[0].function, names.lines[0].line);
        else
            len += (size_t)sprintf(text + len, "?;");
    }
    return text;
}

static void assert_stack(struct process *process, uint64_t sp, const char *expected)
{
    struct replay_progress progress = walk(process, sp);

    assert_string_equal(describe(process, &progress), expected);
    VEC_FREE(&progress.frames);
}

#define CHAIN "block in Shelf#order:21;Array#each:0;Shelf#order:11;"
#define SP (STACK_TOP - 512)

TEST(only_the_thread_with_the_lock_is_said_to_collect)
{
    struct process *process = process_new();

    assert_ok(attach(process));
    assert_stack(process, SP, CHAIN);
    put(process, process->collector + 16, COLLECTING);
    assert_stack(process, SP, "(garbage collection):0;" CHAIN);
    put(process, process->running_context, BASE);
    assert_stack(process, SP, CHAIN);
    process_free(process);
}

TEST(the_frames_of_another_fiber_are_not_taken)
{
    struct process *process = process_new();

    assert_ok(attach(process));
    assert_stack(process, STACK_TOP + 512, "");
    assert_stack(process, STACK_TOP - 2 * MIB, "");
    process_free(process);
}

TEST(a_reused_address_gives_no_name)
{
    struct process *process = process_new();

    assert_ok(attach(process));

    struct replay_progress progress = walk(process, SP);

    put(process, process->body + 80, add_string(process, "block in another"));
    assert_string_equal(describe(process, &progress), "?;Array#each:0;Shelf#order:11;");
    put(process, process->method + offsetof(struct ruby_method, called_id), EACH_ID);
    assert_string_equal(describe(process, &progress), "?;Array#each:0;?;");
    VEC_FREE(&progress.frames);
    process_free(process);
}

TEST(a_successor_with_the_same_name_and_addresses_gives_no_name)
{
    struct process *process = process_new();

    assert_ok(attach(process));

    struct replay_progress progress = walk(process, SP);
    const struct ruby_method *method = (void *)(process->bytes + (process->method - BASE));

    put(process, method->definition + offsetof(struct ruby_definition, serial), 3);
    assert_string_equal(describe(process, &progress), "?;Array#each:0;?;");
    assert_stack(process, SP, CHAIN);
    VEC_FREE(&progress.frames);
    process_free(process);
}

/* The block gives way to another just before its label is read. */
static bool read_racing_heap(void *context, uint64_t address, void *out, size_t len)
{
    struct process *process = context;
    struct ruby_body *body = (void *)(process->bytes + (process->body - BASE));

    if (address == body->label) {
        memcpy(process->bytes + (address - BASE) + 24, "block in other", 14);
        body->code += 64;
    }
    return read_heap(context, address, out, len);
}

TEST(a_block_that_is_replaced_while_it_is_read_gives_no_name)
{
    struct process *process = process_new();

    assert_ok(attach(process));
    process->memory.read = read_racing_heap;
    assert_stack(process, SP, "?;Array#each:0;Shelf#order:11;");
    process_free(process);
}

/* The collector sweeps a page at a time, so a dead iseq may outlast its label and its path. */
TEST(the_programs_own_data_is_no_label_and_no_path)
{
    for (size_t member = 0; member < 3; member++) {
        struct process *process = process_new();
        uint64_t label = add_string(process, "block in order");
        uint64_t path = add_string(process, "/shop.rb");
        uint64_t paths = ADD(40, ARRAY | FROZEN | 0x2000 | 2 << 15, 0, path, path);
        const uint64_t reused[][2] = {
            {label, STRING | FROZEN}, {path, STRING}, {paths, ARRAY | 0x2000 | 2 << 15}};

        put(process, process->body + offsetof(struct ruby_body, label), label);
        put(process, process->body + offsetof(struct ruby_body, path), paths);
        assert_ok(attach(process));
        assert_stack(process, SP, CHAIN);
        put(process, reused[member][0], reused[member][1]);
        assert_stack(process, SP, "?;Array#each:0;Shelf#order:11;");
        process_free(process);
    }
}

/* All objects here lie in one page of the collector. */
TEST(code_that_is_dead_but_not_yet_swept_gives_no_name)
{
    struct process *process = process_new();
    uint64_t page = ADD(512, [5] = BASE + 40);
    uint8_t *marks = process->bytes + (page - BASE) + 280;
    uint64_t method_bit = (process->method - BASE) / 40;

    assert_ok(attach(process));
    put(process, BASE, page);
    assert_stack(process, SP, CHAIN);
    put(process, page + 8, 1ULL << 32); /* the page awaits its sweep */
    assert_stack(process, SP, "?;?;?;");
    memset(marks, 0xff, 208);
    assert_stack(process, SP, CHAIN);
    marks[method_bit / 8] ^= (uint8_t)(1 << method_bit % 8);
    assert_stack(process, SP, "?;Array#each:0;?;");
    process_free(process);
}

TEST(the_programs_own_data_is_no_name_of_a_class)
{
    struct process *process = process_new();
    const struct ruby_method *method = (void *)(process->bytes + (process->method - BASE));
    uint64_t data = add_string(process, "Secret");

    assert_ok(attach(process));
    put(process, data, STRING);
    put(process, method->owner + 152, data);
    assert_stack(process, SP, "?;Array#each:0;?;");
    process_free(process);
}

TEST(a_process_that_differs_from_its_release_is_refused)
{
    struct process *process = process_new();
    struct ruby_build *build = (struct ruby_build *)process->file.facts;

    build->minor = 3;
    assert_fails(attach(process), "not laid out");
    build->minor = 9;
    assert_fails(attach(process), "malformed");
    build->minor = 4;
    put(process, GLOBAL_SYMBOLS + 16, BASE);
    assert_fails(attach(process), "table of names");
    put(process, VM_POINTER, 0);
    assert_ok(attach(process));
    assert_true(process->attachment.is_early);
    process_free(process);
}

TEST(every_word_of_long_code_has_its_line)
{
    struct process *process = process_new();
    uint64_t ranks[6 + 2 * 10] = {0};
    uint32_t entries[3 * 360] = {0};
    const uint64_t words = 54 + 2 * 512;

    /* A line starts at every third word. */
    for (uint64_t index = 0; index < words; index++) {
        uint64_t rank = index / 3 + 1;
        uint64_t before = (index + 2) / 3;
        uint64_t bit = (index - 54) % 512;

        entries[3 * (rank - 1)] = (uint32_t)(100 + rank);
        if (index < 54) {
            ranks[index / 9] |= rank << 7 * (index % 9);
            continue;
        }

        uint64_t *block = ranks + 6 + (index - 54) / 512 * 10;

        if (!bit)
            block[0] = before;
        else if (bit % 64 == 0)
            block[1] |= (before - block[0]) << 9 * (bit / 64 - 1);
        block[2 + bit / 64] |= (uint64_t)(index % 3 == 0) << bit % 64;
    }

    uint64_t index_address = allocate(process, sizeof(ranks));
    uint64_t entries_address = allocate(process, sizeof(entries));
    uint64_t table = ADD(32, entries_address, 0, 360, index_address);

    memcpy(process->bytes + (index_address - BASE), ranks, sizeof(ranks));
    memcpy(process->bytes + (entries_address - BASE), entries, sizeof(entries));
    assert_ok(attach(process));
    for (uint64_t index = 0; index < words; index++)
        assert_int_equal(ruby_line_at(&process->memory, table, index), 101 + index / 3);
    process_free(process);
}

static const char *path_at(const void *context, uint64_t address)
{
    (void)context;
    return address == 0x9000 ? "//anon" : "/libruby.so";
}

/* `native` has a letter for each frame, from the leaf: vm_exec (x), its core (c), YJIT's code (j),
 * the function of Array#each (e), or another. Gives a digit for each depth, or "?". */
static void assert_places(struct process *process, const char *native, bool is_whole, size_t first,
                          const char *expected)
{
    struct replay_progress progress = walk(process, SP);
    uint64_t addresses[10];
    bool is_hidden[10] = {0};
    struct runtime_stack stack = {addresses,
                                  is_hidden,
                                  strlen(native),
                                  is_whole,
                                  progress.frames.items + first,
                                  progress.frames.len - first,
                                  path_at,
                                  NULL};
    char depths[8] = "";

    describe(process, &progress);
    for (size_t i = 0; native[i]; i++) {
        const char *letters = "xcje.";
        const uint64_t places[] = {0x1010, 0x2010, 0x9000, 0x5010, 0x7000};

        addresses[i] = places[strchr(letters, native[i]) - letters];
    }
    ruby_runtime.place(process->attachment.state, &process->target, &stack);
    for (size_t i = 0; i < stack.frame_count; i++) {
        size_t depth = stack.frames[i].native_depth;

        depths[i] = "0123456789?"[depth < 10 ? depth : 10];
    }
    assert_string_equal(depths, expected);
    for (size_t i = 0; native[i]; i++)
        assert_int_equal(is_hidden[i], native[i] == 'j');
    VEC_FREE(&progress.frames);
}

TEST(frames_are_placed_only_where_the_calls_tally)
{
    struct process *process = process_new();

    assert_ok(attach(process));
    assert_places(process, "cx.e.cx.", true, 0, "045");
    assert_places(process, "jx.ej.cx.", true, 0, "044");
    assert_places(process, "cx...cx.", true, 0, "055");
    assert_places(process, ".e.cx.", true, 0, "23");    /* the block is yet to run */
    assert_places(process, "x.e.cx.", true, 1, "34");   /* it has returned */
    assert_places(process, ".e.", true, 0, "???");      /* two calls are missing */
    assert_places(process, "xxx.cx.", true, 0, "???");  /* two are too many */
    assert_places(process, "cx.e.cx", false, 0, "???"); /* more may be out of sight */
    process_free(process);
}

static uint64_t random_word(uint64_t *seed)
{
    uint64_t word = random_next(seed);
    uint64_t choices[] = {word,
                          word % 8,
                          BASE + word % (16 * KIB) / 8 * 8,
                          RUBY_MAGIC_BLOCK,
                          RUBY_MEMO_METHOD,
                          RUBY_MEMO_ISEQ};

    return choices[random_next(seed) % ARRAY_LEN(choices)];
}

static void walk_and_place(struct process *process, uint64_t *seed)
{
    struct replay_progress progress = walk(process, SP);
    uint64_t native[8];
    bool is_hidden[8] = {0};
    struct runtime_stack stack = {
        native,  is_hidden, random_next(seed) % 9, true, progress.frames.items, progress.frames.len,
        path_at, NULL};

    describe(process, &progress);
    for (size_t i = 0; i < ARRAY_LEN(native); i++)
        native[i] = (uint64_t[]){0x1010, 0x2010, 0x9000, 0x5010}[random_next(seed) % 4];
    if (!stack.frames)
        return;
    ruby_runtime.place(process->attachment.state, &process->target, &stack);
    for (size_t i = 1; i < stack.frame_count; i++)
        assert_true(stack.frames[i - 1].native_depth <= stack.frames[i].native_depth);
    VEC_FREE(&progress.frames);
}

TEST(damaged_memory_and_facts_crash_nothing)
{
    uint64_t seed = 1;
    size_t attached = 0;

    for (int round = 0; round < 3000; round++) {
        struct process *process = process_new();
        struct ruby_build *build = (struct ruby_build *)process->file.facts;

        if (round % 4 == 0)
            process->file.facts[random_next(&seed) % (sizeof(*build) / 8)] = random_word(&seed);
        if (round % 8 == 1)
            build->minor = 1 + round / 8 % 2;
        for (uint64_t left = random_next(&seed) % 40; left; left--)
            put(process, BASE + random_next(&seed) % process->used / 8 * 8, random_word(&seed));

        error_free(attach(process));

        if (process->attachment.state) {
            walk_and_place(process, &seed);
            attached++;
        }
        process_free(process);
    }
    assert_in_range(attached, 500, 2900);
}

TEST(garbage_gives_no_name)
{
    uint64_t seed = 2;

    for (int round = 0; round < 300; round++) {
        struct process *process = process_new();

        assert_ok(attach(process));

        struct replay_progress progress = walk(process, SP);

        for (uint64_t at = 0; at < process->used; at += 8)
            put(process, BASE + at, random_word(&seed));
        assert_string_equal(describe(process, &progress), "?;?;?;");
        assert_stack(process, SP, "");
        VEC_FREE(&progress.frames);
        process_free(process);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_thread_with_the_lock_is_said_to_collect),
        cmocka_unit_test(the_frames_of_another_fiber_are_not_taken),
        cmocka_unit_test(a_reused_address_gives_no_name),
        cmocka_unit_test(a_successor_with_the_same_name_and_addresses_gives_no_name),
        cmocka_unit_test(a_block_that_is_replaced_while_it_is_read_gives_no_name),
        cmocka_unit_test(the_programs_own_data_is_no_label_and_no_path),
        cmocka_unit_test(code_that_is_dead_but_not_yet_swept_gives_no_name),
        cmocka_unit_test(the_programs_own_data_is_no_name_of_a_class),
        cmocka_unit_test(a_process_that_differs_from_its_release_is_refused),
        cmocka_unit_test(every_word_of_long_code_has_its_line),
        cmocka_unit_test(frames_are_placed_only_where_the_calls_tally),
        cmocka_unit_test(damaged_memory_and_facts_crash_nothing),
        cmocka_unit_test(garbage_gives_no_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
