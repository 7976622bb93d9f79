#include "ruby_process.h"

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
