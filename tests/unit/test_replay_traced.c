/* Steps a real program from its first instruction to its last, records the registers and the stack
 * at each, and replays them. The right answer is kept apart from any unwinding: it is the calls
 * that the program was seen to make and has not yet returned from. */
#include <elf.h>
#include <event2/event.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/u64_list.h"
#include "base/u64_map.h"
#include "checks.h"
#include "process/mapped_file.h"
#include "process/proc.h"
#include "symbolize/table_reader.h"
#include "unwind/replay.h"

#define MAX_INSTRUCTION_BYTES 15
#define MAX_REPORTS 10

struct trace {
    pid_t pid;
    int memory_fd;
    struct event_base *loop;
    struct table_reader *reader;
    struct proc_maps maps;
    struct u64_map tables;
    struct u64_map visited; /* a set */
    struct u64_list returns;
    struct stack_copy *copy;
};

static const struct code_region *find_region(struct trace *trace, uint64_t address)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        VEC_FOR_EACH(region, &trace->maps.regions) {
            if (region->start <= address && address < region->end)
                return region;
        }
        proc_maps_free(&trace->maps);
        assert_true(proc_maps_read((uint32_t)trace->pid, &trace->maps));
    }
    return NULL;
}

static void keep_table(void *context, struct unwind_table *table)
{
    *(struct unwind_table **)context = table;
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    struct trace *trace = context;
    const struct code_region *region = find_region(trace, address);

    *reason = TRUNCATED_NOT_CODE;
    if (!region)
        return NULL;

    uint64_t offset = address - region->start + region->file_offset;
    uint64_t key = hash_combine(region->start, offset >> CHUNK_SHIFT);
    struct unwind_table *table = u64_map_get(&trace->tables, key);

    if (!table) {
        AUTO_FD int fd =
            region->inode.number ? open(region->name, O_RDONLY) : mapped_file_open_vdso();
        struct symbol_source source = {.file_id = region->start, .fd = fd, .path = region->name};

        table_reader_read(trace->reader, &source, (uint32_t)(offset >> CHUNK_SHIFT), keep_table,
                          &table);
        while (!table)
            event_base_loop(trace->loop, EVLOOP_ONCE);
        u64_map_put(&trace->tables, key, table);
    }
    return unwind_table_find(table, (uint16_t)offset);
}

struct registers {
    uint64_t ip;
    uint64_t numbered[ARCH_REGISTER_COUNT];
};

static struct registers read_registers(pid_t pid)
{
    struct user_regs_struct r;

    assert_int_equal(ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &(struct iovec){&r, sizeof(r)}), 0);
#ifdef __aarch64__
    struct registers out = {r.pc, .numbered[ARCH_SP_REGISTER] = r.sp};

    memcpy(out.numbered, r.regs, sizeof(r.regs));
    return out;
#else
    return (struct registers){r.rip,
                              {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9,
                               r.r10, r.r11, r.r12, r.r13, r.r14, r.r15}};
#endif
}

static void record(struct trace *trace, const struct registers *r)
{
    struct stack_copy *copy = trace->copy;
    uint64_t sp = r->numbered[ARCH_SP_REGISTER];
    uint64_t entry_sp = copy->entry_sp ? copy->entry_sp : sp;

    *copy = (struct stack_copy){
        .state = walk_state_at(r->ip, r->numbered),
        .entry_sp = entry_sp,
        .start = sp - ARCH_RED_ZONE_BYTES,
        .end = entry_sp + sizeof(struct frame_record),
        .present_pages = UINT64_MAX,
        .reaches_top = true,
    };

    uint64_t base = stack_copy_base(copy);

    memcpy(copy->sampled, r->numbered, sizeof(copy->sampled));
    assert_in_range(copy->end - base, 1, COPY_MAX_PAGES * ARCH_PAGE_BYTES);
    assert_int_equal(pread(trace->memory_fd, copy->bytes, copy->end - base, (off_t)base),
                     copy->end - base);
}

static bool replays_right(struct trace *trace)
{
    struct walk_state state = trace->copy->state;
    struct replay_frames frames = {0};

    if (replay_walk(trace->copy, &state, &frames, find_rule, trace) != STACK_WHOLE ||
        frames.len != trace->returns.len)
        return false;
    for (size_t i = 0; i < frames.len; i++) {
        if (frames.callers[i] != trace->returns.items[frames.len - 1 - i] - 1)
            return false;
    }
    return true;
}

static void follow_calls(struct trace *trace, const struct registers *before,
                         const struct registers *after)
{
    struct u64_list *returns = &trace->returns;
    uint64_t sp = after->numbered[ARCH_SP_REGISTER];
    uint64_t rise = sp - before->numbered[ARCH_SP_REGISTER];
    bool is_back = rise == ARCH_CALL_PUSHES_BYTES && returns->len &&
                   after->ip == returns->items[returns->len - 1];

#ifdef __aarch64__
    uint64_t top = after->numbered[ARCH_LINK_REGISTER];

    /* A recursive function may also get there by a branch, which names no register. */
    if (is_back &&
        (ptrace(PTRACE_PEEKTEXT, trace->pid, before->ip, NULL) & 0xfe000000) == 0xd6000000)
        returns->len--;
    else if (top == before->ip + 4 && after->ip != top)
        VEC_PUSH(returns, top);
#else
    uint64_t top;

    returns->len -= is_back;
    if (rise != -sizeof(top))
        return;
    assert_int_equal(pread(trace->memory_fd, &top, sizeof(top), (off_t)sp), sizeof(top));
    if (top - before->ip - 1 < MAX_INSTRUCTION_BYTES && after->ip != top)
        VEC_PUSH(returns, top);
#endif
}

/* A step clears arm64's exclusive monitor, so a store-exclusive would fail for ever. The tracer
 * does the store itself. */
static void step_over_store_exclusive(pid_t pid)
{
#ifdef __aarch64__
    struct user_regs_struct r;
    struct iovec place = {&r, sizeof(r)};

    assert_int_equal(ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &place), 0);

    uint32_t word = (uint32_t)ptrace(PTRACE_PEEKTEXT, pid, r.pc, NULL);

    if ((word & 0x3fe00000) != 0x08000000)
        return;

    uint64_t address = r.regs[word >> 5 & 31];
    uint64_t value = (word & 31) == 31 ? 0 : r.regs[word & 31];
    long memory = ptrace(PTRACE_PEEKDATA, pid, address, NULL);

    memcpy(&memory, &value, 1u << (word >> 30));
    assert_int_equal(ptrace(PTRACE_POKEDATA, pid, address, memory), 0);
    r.regs[word >> 16 & 31] = 0;
    r.pc += sizeof(word);
    assert_int_equal(ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &place), 0);
#else
    (void)pid;
#endif
}

static void start(struct trace *trace, const char *program)
{
    static const struct notice_sink silence = {0};
    int status;

    trace->pid = fork();
    if (!trace->pid) {
        if (!ptrace(PTRACE_TRACEME, 0, NULL, NULL))
            execle(program, program, NULL, (char *[]){NULL});
        _exit(1);
    }
    assert_int_equal(waitpid(trace->pid, &status, 0), trace->pid);
    if (!WIFSTOPPED(status)) {
        print_message("a process may not trace its own child here\n");
        skip();
    }

    AUTO_FREE char *memory = xasprintf("/proc/%d/mem", trace->pid);

    trace->memory_fd = open(memory, O_RDONLY);
    trace->loop = event_base_new();
    trace->reader = table_reader_new(trace->loop, &silence);
    trace->copy = xcalloc(1, sizeof(*trace->copy) + COPY_MAX_PAGES * (size_t)ARCH_PAGE_BYTES);
}

static void finish(struct trace *trace)
{
    U64_MAP_FOR_EACH(slot, &trace->tables)
        free(slot->value);
    u64_map_free(&trace->tables);
    u64_map_free(&trace->visited);
    VEC_FREE(&trace->returns);
    proc_maps_free(&trace->maps);
    table_reader_free(trace->reader);
    event_base_free(trace->loop);
    close(trace->memory_fd);
    free(trace->copy);
}

static void check_program(const char *program)
{
    struct trace trace = {0};
    struct registers before = {0};
    size_t wrong = 0;
    int status = 0;

    start(&trace, program);
    do {
        struct registers now = read_registers(trace.pid);

        follow_calls(&trace, &before, &now);
        before = now;
        if (!u64_map_put(&trace.visited, hash_combine(now.ip, trace.returns.len), &trace)) {
            record(&trace, &now);
            if (!replays_right(&trace) && wrong++ < MAX_REPORTS) {
                const struct code_region *region = find_region(&trace, now.ip);

                print_error("wrong at %s+%#" PRIx64 "\n", region->name,
                            now.ip - region->start + region->file_offset);
            }
        }
        step_over_store_exclusive(trace.pid);
        assert_int_equal(ptrace(PTRACE_SINGLESTEP, trace.pid, NULL, NULL), 0);
    } while (waitpid(trace.pid, &status, 0) == trace.pid && WIFSTOPPED(status));

    size_t checked = trace.visited.len;

    finish(&trace);
    assert_int_equal(status, 0);
    assert_in_range(checked, 2000, SIZE_MAX);
    assert_int_equal(wrong, 0);
}

static void check_every_instruction(const char *link_flags)
{
    AUTO_FREE char *program = xasprintf("/tmp/cbpfprof-stepped-%d", getpid());
    AUTO_FREE char *command =
        xasprintf("cc -O2 -D_GNU_SOURCE -fomit-frame-pointer tests/workloads/stepped.c %s -o %s",
                  link_flags, program);

    // NOLINTNEXTLINE(cert-env33-c): a fixed command
    assert_int_equal(system(command), 0);
    check_program(program);
    unlink(program);
}

/* For a machine that has no compiler. */
static void every_instruction_of_the_given_program_unwinds_exactly(void **program)
{
    check_program(*program);
}

TEST(every_instruction_of_a_lazily_bound_program_unwinds_exactly)
{
    check_every_instruction("-Wl,-z,lazy");
}

TEST(every_instruction_of_a_static_program_unwinds_exactly)
{
    check_every_instruction("-static");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_of_a_lazily_bound_program_unwinds_exactly),
        cmocka_unit_test(every_instruction_of_a_static_program_unwinds_exactly),
    };
    const struct CMUnitTest given[] = {
        cmocka_unit_test_prestate(every_instruction_of_the_given_program_unwinds_exactly, argv[1]),
    };
    cpu_set_t here = {0};

    if (argc > 1 && !strcmp(argv[1], SYMBOLIZER_WORKER_ARG))
        return symbolizer_worker_main(argc, argv, NULL);
    /* A step is several times quicker when tracer and tracee share a CPU. */
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof(here), &here);
    return argc > 1 ? cmocka_run_group_tests(given, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
