#include "checks.h"

#include "runtime/luajit/layout.h"
#include "runtime/runtime.h"
#include "unwind/replay.h"

#define BASE 0x400000
#define HEAP_BYTES (32 * KIB)
#define GLOBAL BASE
#define NATIVE_SP 0xffff07000000 /* as on arm64, where no object can be */
#define NATIVE_BYTES (4 * KIB)
#define ENTRY (NATIVE_SP + 2 * KIB)
#define INTERPRETER 0x900000
#define C_CODE 0xa00000
#define ENTRY_RETURN (C_CODE + 0x100)
#define CALL_SLOT 1
#define INSTRUCTIONS 4

static const struct luajit_layout layout = {
    .interpreter = {INTERPRETER, 0x4000},
    .register_to_global = 0x100,
    .trace_base = 376,
    .traces = 400,
};

/* A main chunk of "@/a.lua" has defined the local `order`, and called it. */
struct process {
    uint8_t heap[HEAP_BYTES];
    uint8_t native[NATIVE_BYTES];
    size_t used;
    uint64_t thread, chunk_name, main_base, order_base, order_pc;
    uint64_t ip;
    uint64_t registers[ARCH_REGISTER_COUNT];
};

static uint8_t *locate(struct process *process, uint64_t address, size_t len)
{
    if (address - BASE < HEAP_BYTES && len <= BASE + HEAP_BYTES - address)
        return process->heap + (address - BASE);
    if (address - NATIVE_SP < NATIVE_BYTES && len <= NATIVE_SP + NATIVE_BYTES - address)
        return process->native + (address - NATIVE_SP);
    return NULL;
}

static bool read_process(void *process, uint64_t address, void *out, size_t len)
{
    const uint8_t *bytes = locate(process, address, len);

    return bytes && memcpy(out, bytes, len);
}

static void put(struct process *process, uint64_t address, const void *data, size_t len)
{
    memcpy(locate(process, address, len), data, len);
}

static void put_word(struct process *process, uint64_t address, uint64_t word)
{
    put(process, address, &word, sizeof(word));
}

static uint64_t add(struct process *process, const void *data, size_t len)
{
    uint64_t address = BASE + process->used;

    put(process, address, data, len);
    process->used += (len + 7) / 8 * 8;
    return address;
}

static uint64_t add_prototype(struct process *process, uint32_t first_line, uint64_t child)
{
    struct {
        struct luajit_prototype head;
        uint32_t bytecode[INSTRUCTIONS];
        uint64_t child;
        uint8_t lines[INSTRUCTIONS];
        char variables[12];
    } whole = {{.type = LUAJIT_PROTOTYPE},
               {0, LUAJIT_OP_FNEW, 0, LUAJIT_OP_CALLM | CALL_SLOT << 8},
               child,
               {1, 2, 3},
               "order\0\2\2"};
    uint64_t address = BASE + process->used;

    whole.head.instruction_count = INSTRUCTIONS;
    whole.head.object_count = 1;
    whole.head.size_bytes = sizeof(whole);
    whole.head.flags = child != 0;
    whole.head.chunk_name = process->chunk_name;
    whole.head.first_line = first_line;
    whole.head.line_count = 9;
    whole.head.constants = whole.head.lines = address + offsetof(__typeof__(whole), lines);
    whole.head.variables = address + offsetof(__typeof__(whole), variables);
    return add(process, &whole, sizeof(whole));
}

static void put_call(struct process *process, uint64_t base, uint64_t prototype, uint64_t link)
{
    struct luajit_closure closure = {.type = LUAJIT_CLOSURE,
                                     .bytecode = prototype + sizeof(struct luajit_prototype)};

    put_word(process, base - 16,
             add(process, &closure, sizeof(closure)) | ~(uint64_t)LUAJIT_CLOSURE
                                                           << LUAJIT_ADDRESS_BITS);
    put_word(process, base - 8, link);
}

/* The interpreter runs `order`. The thread's saved base is still that of the main chunk. */
static void start(struct process *process)
{
    const uint64_t slots[32] = {0};

    *process = (struct process){.used = 512, .ip = INTERPRETER + 64};
    process->chunk_name = add(process, &(struct luajit_string){.type = LUAJIT_STRING, .len = 7},
                              sizeof(struct luajit_string));
    add(process, "@/a.lua", 8);

    uint64_t order = add_prototype(process, 20, 0);
    uint64_t chunk = add_prototype(process, 0, order);
    uint64_t stack = add(process, slots, sizeof(slots));

    process->main_base = stack + 32;
    process->order_base = process->main_base + (CALL_SLOT + 2) * LUAJIT_SLOT_BYTES;
    process->order_pc = order + sizeof(struct luajit_prototype) + 3 * LUAJIT_INSTRUCTION_BYTES;
    put_call(process, process->main_base, chunk, 16 + LUAJIT_LINK_C);
    put_call(process, process->order_base, order,
             chunk + sizeof(struct luajit_prototype) + INSTRUCTIONS * LUAJIT_INSTRUCTION_BYTES);

    struct luajit_thread thread = {.type = LUAJIT_THREAD,
                                   .global = GLOBAL,
                                   .base = process->main_base,
                                   .stack_end = stack + sizeof(slots),
                                   .stack = stack,
                                   .entry = ENTRY};

    process->thread = add(process, &thread, sizeof(thread));
    put(process, ENTRY,
        &(struct luajit_entry){.thread = process->thread, .return_address = ENTRY_RETURN},
        sizeof(struct luajit_entry));
    put_word(process, GLOBAL + LUAJIT_GLOBAL_ACTIVITY, (uint32_t)LUAJIT_INTERPRETING);
    put_word(process, GLOBAL + LUAJIT_GLOBAL_MAIN_THREAD, process->thread);
    put_word(process, GLOBAL + layout.trace_base - 8, process->thread);
    process->registers[ARCH_SP_REGISTER] = ENTRY;
    process->registers[LUAJIT_GLOBAL_REGISTER] = GLOBAL + layout.register_to_global;
    process->registers[LUAJIT_BASE_REGISTER] = process->order_base;
    process->registers[LUAJIT_PC_REGISTER] = process->order_pc;
}

/* As `sin` does: it has borrowed every register, and pushed the one that kept the base. */
static void call_helper(struct process *process)
{
    memset(process->registers, 0, sizeof(process->registers));
    process->registers[ARCH_SP_REGISTER] = NATIVE_SP;
    process->ip = C_CODE;
    put_word(process, ENTRY - 16, process->order_base);
}

struct sampled {
    struct replay_progress progress;
    struct replay_frames native;
};

/* The helper's frame ends at the entry, and has the keeper register in its last word but one. */
static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    static const struct unwind_rule outermost = {.kind = RULE_ENTRY};
    static const struct unwind_rule helper = {
        .kind = RULE_OFFSET,
        .base = ARCH_SP_REGISTER,
        .cfa_offset = ENTRY - NATIVE_SP,
        .saved = {-8, ARCH_HAS_LINK_REGISTER ? -24 : -16, -16},
        .saved_how = SAVED_AT_CFA | SAVED_AT_CFA << 2 | SAVED_AT_CFA << 4,
    };

    (void)context;
    *reason = TRUNCATED_NO_RULE;
    return address == C_CODE ? &helper : &outermost;
}

static void sample(struct process *process, const void *walker_layout, struct sampled *out)
{
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + NATIVE_BYTES);
    struct replay_runtime runtime = {luajit_runtime.walker, walker_layout, read_process, process};

    put_word(process, ENTRY - 8, INTERPRETER + 128);
    put_word(process, ENTRY - 24, ENTRY + offsetof(struct luajit_entry, caller_fp));
    memcpy(copy->sampled, process->registers, sizeof(copy->sampled));
    memcpy(copy->bytes, process->native, NATIVE_BYTES);
    copy->state = walk_state_at(process->ip, process->registers);
    copy->start = NATIVE_SP;
    copy->end = copy->entry_sp = NATIVE_SP + NATIVE_BYTES;
    copy->present_pages = 1;

    struct walk_state state = copy->state;

    out->progress = (struct replay_progress){0};
    out->native.len = 0;
    replay_walk_heap(copy, 0, &runtime, &out->progress);
    replay_walk_runtime(copy, &state, &out->native, find_rule, NULL, &runtime, &out->progress);
}

/* Each frame's name, line and depth, from the leaf. Caller frees. */
static char *describe(struct process *process, const struct luajit_layout *facts,
                      struct sampled *sampled)
{
    static struct runtime_names names;
    struct target_memory memory = {
        .bytes_left = 8 * MIB, .reads_left = 8192, .read = read_process, .context = process};
    struct runtime_file file = {0};
    struct runtime_target target = {&file, 0, &memory};
    struct runtime_attachment attachment = {0};
    uint64_t native[8] = {process->ip};
    bool is_hidden[ARRAY_LEN(native)] = {0};
    struct runtime_stack stack = {native,
                                  is_hidden,
                                  1,
                                  true,
                                  sampled->progress.frames.items,
                                  .frame_count = sampled->progress.frames.len};
    char *text = xstrdup("");

    memcpy(file.facts, facts, sizeof(*facts));

    AUTO_ERROR struct error *refusal = luajit_runtime.attach(&target, &attachment);

    for (; stack.native_count <= sampled->native.len && stack.native_count < ARRAY_LEN(native);
         stack.native_count++)
        native[stack.native_count] = sampled->native.callers[stack.native_count - 1];
    if (!refusal)
        luajit_runtime.place(attachment.state, &target, &stack);
    for (size_t i = 0; !refusal && i < stack.frame_count; i++) {
        AUTO_FREE char *before = text;

        memset(&names, 0, sizeof(names));
        luajit_runtime.name_frame(attachment.state, &target, &stack.frames[i], &names);
        text = xasprintf("%s%s:%u@%u ", before, names.lines[0].function, names.lines[0].line,
                         stack.frames[i].native_depth);
    }
    luajit_runtime.forget(attachment.state);
    VEC_FREE(&sampled->progress.frames);
    return text;
}

static void assert_described(struct process *process, struct sampled *sampled, const char *expected)
{
    AUTO_FREE char *text = describe(process, &layout, sampled);

    assert_string_equal(text, expected);
}

static void assert_stack(struct process *process, const char *expected)
{
    struct sampled sampled;

    sample(process, &layout, &sampled);
    assert_false(sampled.progress.is_broken);
    assert_described(process, &sampled, expected);
}

TEST(the_registers_name_the_running_function)
{
    struct process process;

    start(&process);
    assert_stack(&process, "order:22@0 {file:a.lua}:3@0 ");
}

/* The prototypes lie on more pages than the walker keeps, and some across the end of one. */
TEST(a_deep_stack_is_whole_wherever_its_functions_lie)
{
    const uint64_t slots[160] = {0};
    const uint32_t depth = 45;

    for (size_t gap = 0; gap <= 448; gap += 56) {
        struct process process;
        struct luajit_thread thread;
        char expected[2 * KIB] = "";
        size_t len = 0;

        start(&process);
        read_process(&process, process.thread, &thread, sizeof(thread));
        thread.stack = add(&process, slots, sizeof(slots));
        thread.stack_end = thread.stack + sizeof(slots);
        put(&process, process.thread, &thread, sizeof(thread));

        uint64_t base = thread.stack + 32;
        uint64_t link = 16 + LUAJIT_LINK_C;

        for (uint32_t level = 1; level <= depth; level++) {
            uint64_t prototype = add_prototype(&process, 10 * level, 0);
            uint32_t line = 10 * (depth + 1 - level);

            put_call(&process, base, prototype, link);
            link = prototype + sizeof(struct luajit_prototype) +
                   INSTRUCTIONS * LUAJIT_INSTRUCTION_BYTES;
            process.registers[LUAJIT_BASE_REGISTER] = base;
            process.registers[LUAJIT_PC_REGISTER] = link;
            process.used += gap;
            base += (CALL_SLOT + 2) * LUAJIT_SLOT_BYTES;
            len += (size_t)snprintf(expected + len, sizeof(expected) - len,
                                    "{function:a.lua:%u}:%u@0 ", line, line + 3);
        }
        assert_stack(&process, expected);
    }
}

TEST(a_call_whose_result_has_overwritten_it_is_left_out)
{
    struct process process;

    start(&process);
    read_process(&process, process.order_base - 8, &process.registers[LUAJIT_PC_REGISTER], 8);
    put_word(&process, process.order_base - 16, 0);
    assert_stack(&process, "{file:a.lua}:3@0 ");
}

TEST(a_helper_is_shown_below_its_caller_although_the_saved_base_is_stale)
{
    struct process process;

    start(&process);
    call_helper(&process);
    assert_stack(&process, "order:0@1 {file:a.lua}:3@1 ");
}

TEST(a_base_that_the_native_walk_does_not_confirm_gives_no_frames)
{
    struct process process;
    struct sampled sampled;

    start(&process);
    call_helper(&process);
    process.registers[LUAJIT_KEEPER_REGISTER] = process.main_base;
    sample(&process, &layout, &sampled);
    assert_true(sampled.progress.is_broken);
    assert_described(&process, &sampled, "");
}

TEST(frames_have_no_place_below_another_caller)
{
    struct process process;
    struct sampled sampled;

    start(&process);
    sample(&process, &layout, &sampled);
    sampled.native.callers[0] += 16;
    assert_described(&process, &sampled, "order:22@65535 {file:a.lua}:3@65535 ");
}

TEST(a_successor_at_the_same_address_lends_no_name)
{
    struct process process;
    struct sampled sampled;

    start(&process);
    sample(&process, &layout, &sampled);
    put(&process, process.chunk_name + offsetof(struct luajit_string, id), &(uint32_t){1}, 4);
    assert_described(&process, &sampled, ":0@0 :0@0 ");
}

static uint64_t random_word(uint64_t *seed, size_t span)
{
    uint64_t word = random_next(seed);
    uint64_t pointer = BASE + word % span / 8 * 8;
    uint64_t type = LUAJIT_STRING + (word >> 32) % 9;
    const uint64_t choices[] = {word,
                                word % 64,
                                type << 8,
                                pointer,
                                pointer | ~type << LUAJIT_ADDRESS_BITS,
                                NATIVE_SP + word % NATIVE_BYTES / 16 * 16};

    return choices[random_next(seed) % ARRAY_LEN(choices)];
}

TEST(damage_ends_the_walk_without_a_crash)
{
    uint64_t seed = 5;
    size_t whole = 0;
    size_t rounds = 1000;

    for (size_t round = 0; round < rounds; round++) {
        struct process process;
        struct sampled sampled;

        start(&process);
        if (round % 2)
            call_helper(&process);
        for (uint64_t left = random_next(&seed) % 24; left; left--) {
            put_word(&process, BASE + random_next(&seed) % process.used / 8 * 8,
                     random_word(&seed, process.used));
        }
        sample(&process, &layout, &sampled);

        AUTO_FREE char *text = describe(&process, &layout, &sampled);

        whole += strstr(text, "order:") && strstr(text, "{file:a.lua}:3");
    }
    assert_in_range(whole, rounds / 20, rounds - rounds / 20);
}

TEST(garbage_memory_facts_and_frames_give_no_name)
{
    uint64_t seed = 6;

    for (int round = 0; round < 150; round++) {
        struct process process = {.ip = round % 2 ? C_CODE : INTERPRETER};
        struct luajit_layout facts = layout;
        struct sampled sampled;

        for (size_t at = 0; at < HEAP_BYTES; at += 8) {
            put_word(&process, BASE + at, random_word(&seed, HEAP_BYTES));
            put_word(&process, NATIVE_SP + at % NATIVE_BYTES, random_word(&seed, HEAP_BYTES));
        }
        for (size_t i = 0; i < ARCH_REGISTER_COUNT; i++)
            process.registers[i] = random_word(&seed, HEAP_BYTES);
        process.registers[ARCH_SP_REGISTER] = NATIVE_SP;
        for (size_t at = 0; round % 3 == 0 && at < sizeof(facts); at += 8)
            memcpy((uint8_t *)&facts + at, &(uint64_t){random_word(&seed, HEAP_BYTES)}, 8);
        sample(&process, &facts, &sampled);
        for (int kind = 0; kind <= LUAJIT_FRAME_UNLISTED; kind++) {
            uint64_t detail = random_word(&seed, HEAP_BYTES);

            VEC_PUSH(&sampled.progress.frames,
                     (struct runtime_frame){random_word(&seed, HEAP_BYTES), detail,
                                            .kind = (uint8_t)kind,
                                            .native_depth = (uint16_t)(detail % 3)});
        }

        AUTO_FREE char *text = describe(&process, &facts, &sampled);

        assert_int_equal(strspn(text, ":@ 0123456789"), strlen(text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_registers_name_the_running_function),
        cmocka_unit_test(a_deep_stack_is_whole_wherever_its_functions_lie),
        cmocka_unit_test(a_call_whose_result_has_overwritten_it_is_left_out),
        cmocka_unit_test(a_helper_is_shown_below_its_caller_although_the_saved_base_is_stale),
        cmocka_unit_test(a_base_that_the_native_walk_does_not_confirm_gives_no_frames),
        cmocka_unit_test(frames_have_no_place_below_another_caller),
        cmocka_unit_test(a_successor_at_the_same_address_lends_no_name),
        cmocka_unit_test(damage_ends_the_walk_without_a_crash),
        cmocka_unit_test(garbage_memory_facts_and_frames_give_no_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
