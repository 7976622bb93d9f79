/* A made-up process of Ruby 3.4, for the tests of its walker and names. */
#pragma once

#include "checks.h"

#include "runtime/ruby/build.h"
#include "runtime/ruby/layout.h"
#include "runtime/ruby/lines.h"
#include "unwind/replay.h"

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
