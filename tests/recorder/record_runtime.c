/* record-runtime FOLDER COMMAND...: starts a runtime, and stops it now and then, until a sample has
 * the known chain. Prints what that sample read of the runtime's memory, as runtime_input.h says.
 * record-runtime FILE: prints such a recording, without the bytes that make no difference. */

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../fuzz/runtime_input.h"
#include "../fuzz/stack_input.h"
#include "base/clock.h"
#include "base/file.h"
#include "process/proc.h"
#include "runtime/inspect_job.h"

#define PAUSE_CPU_NS (100 * NS_PER_MS)
#define MAX_CPU_NS (60 * NS_PER_SECOND)
#define STACK_BYTES (2 * KIB)
#define KEPT_WHOLE_BYTES 512
#define TRIMMED_MIN_BYTES 64
#define START_STACK_FIELD 28 /* of /proc/PID/stat */

struct recording {
    pid_t pid;
    struct bytes memory; /* as pieces */
};

static bool read_process(pid_t pid, uint64_t address, void *out, size_t len)
{
    return process_vm_readv(pid, &(struct iovec){out, len}, 1,
                            &(struct iovec){(void *)address, len}, 1, 0) == (ssize_t)len;
}

static bool read_and_keep(void *context, uint64_t address, void *out, size_t len)
{
    struct recording *recording = context;
    AUTO_VEC struct pieces kept = {0};

    if (!read_process(recording->pid, address, out, len))
        return false;
    pieces_parse(bytes_span(&recording->memory), &kept);
    VEC_FOR_EACH(piece, &kept) {
        if (address >= piece->address && address + len <= piece->address + piece->bytes.len)
            return true;
    }
    pieces_append(&recording->memory, address, (struct span){out, len});
    return true;
}

static bool inspect_region(const struct code_region *region, struct runtime_sample *sample)
{
    const char *slash = strrchr(region->name, '/');
    uint32_t runtime = sample->runtime;
    uint32_t others = ~(1U << runtime);
    AUTO_BYTES struct bytes reply = {0};

    if (!slash || !runtimes[runtime]->is_usual_file(slash + 1))
        return false;

    AUTO_FD int fd = open(region->name, O_RDONLY | O_CLOEXEC);

    if (!fuzz_succeeds(inspect_job(&fd, (struct span){(uint8_t *)&others, sizeof(others)}, &reply)))
        return false;

    const struct inspection *found = (const struct inspection *)reply.items;
    const struct code_segment *code = found->segments;

    sample->file = found->file;
    sample->load_bias = region->start - region->file_offset + code->file_offset - code->address;
    return found->file.is_present && !*found->refusal &&
           region->file_offset / ARCH_PAGE_BYTES == code->file_offset / ARCH_PAGE_BYTES;
}

static bool inspect_process(pid_t pid, struct runtime_sample *sample)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};

    proc_maps_read((uint32_t)pid, &maps);
    VEC_FOR_EACH(region, &maps.regions) {
        if (inspect_region(region, sample))
            return true;
    }
    return false;
}

static uint64_t read_entry_sp(pid_t pid)
{
    AUTO_BYTES struct bytes text = {0};
    const char *at = proc_read_entry((uint32_t)pid, "stat", 4 * KIB, &text)
                         ? strrchr((const char *)text.items, ')')
                         : NULL;

    for (int field = 2; at && field < START_STACK_FIELD; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static bool read_registers(pid_t tid, struct stack_input *out)
{
    struct user_regs_struct r;

    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &(struct iovec){&r, sizeof(r)}))
        return false;
#ifdef __x86_64__
    *out =
        (struct stack_input){.ip = r.rip,
                             .thread_pointer = r.fs_base,
                             .registers = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp,
                                           r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15}};
#else
    *out = (struct stack_input){.ip = r.pc};
    memcpy(out->registers, r.regs, sizeof(r.regs));
    out->registers[ARCH_SP_REGISTER] = r.sp;
    ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS,
           &(struct iovec){&out->thread_pointer, sizeof(out->thread_pointer)});
#endif
    out->entry_sp = read_entry_sp(tid);
    return true;
}

static bool record_stopped(pid_t tid, struct runtime_sample *sample)
{
    struct recording recording = {.pid = tid};
    AUTO_BYTES struct bytes seed = {0};
    AUTO_BYTES struct bytes functions = {0};
    struct {
        struct stack_input input;
        uint8_t bytes[STACK_BYTES];
    } stack;
    struct span facts = {(const uint8_t *)sample->file.facts, sizeof(sample->file.facts)};

    if (!read_registers(tid, &stack.input))
        return false;

    /* Above the main thread's first frame lies the environment. */
    uint64_t sp = stack.input.registers[ARCH_SP_REGISTER];
    size_t len = MIN(stack.input.entry_sp - sp, STACK_BYTES);

    while (len && !read_process(tid, sp, stack.bytes, len))
        len /= 2;

    struct runtime_sample live = *sample;

    live.stack = (struct span){(const uint8_t *)&stack, sizeof(stack.input) + len};
    live.read = read_and_keep;
    live.context = &recording;
    live.functions = &functions;
    runtime_sample_replay(&live);

    bool is_good = runtime_functions_hold_chain(bytes_span(&functions));

    while (facts.len && !facts.data[facts.len - 1])
        facts.len--;
    pieces_append(&seed, sample->runtime, facts);
    pieces_append(&seed, sample->load_bias, live.stack);
    VEC_APPEND(&seed, recording.memory.items, recording.memory.len);
    VEC_FREE(&recording.memory);
    return is_good && fwrite(seed.items, 1, seed.len, stdout) == seed.len;
}

static bool record_thread(pid_t tid, struct runtime_sample *sample)
{
    int status;

    if (ptrace(PTRACE_SEIZE, tid, 0, 0))
        return false;
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    if (waitpid(tid, &status, __WALL) != tid || !WIFSTOPPED(status))
        return false;

    bool is_good = record_stopped(tid, sample);

    /* A stop without an event is for a signal, which a JVM needs. */
    ptrace(PTRACE_DETACH, tid, 0, status >> 16 ? 0L : (long)WSTOPSIG(status));
    return is_good;
}

static bool record_any_thread(pid_t pid, struct runtime_sample *sample)
{
    AUTO_VEC struct id_list threads = {0};

    proc_list_threads((uint32_t)pid, &threads);
    VEC_FOR_EACH(tid, &threads) {
        AUTO_BYTES struct bytes status = {0};

        if (proc_read_entry(*tid, "status", 16 * KIB, &status) &&
            strstr((const char *)status.items, "(running)") && record_thread((pid_t)*tid, sample))
            return true;
    }
    return false;
}

static bool record_process(pid_t pid, struct runtime_sample *sample)
{
    bool is_inspected = false;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock))
        return false;
    for (uint64_t due_ns = PAUSE_CPU_NS; due_ns < MAX_CPU_NS;) {
        usleep(10000);
        if (waitpid(pid, NULL, WNOHANG))
            break;
        if (clock_ns(clock) < due_ns)
            continue;
        is_inspected = is_inspected || inspect_process(pid, sample);
        if (is_inspected && record_any_thread(pid, sample))
            return true;
        due_ns = clock_ns(clock) + PAUSE_CPU_NS;
    }
    return false;
}

/* Zeroes what the replay can do without. Wide reads take in much of the runtime's own file. */
static void trim(struct span input, struct span functions, uint8_t *part, size_t len)
{
    AUTO_FREE uint8_t *saved = xmemdup(part, len);
    AUTO_BYTES struct bytes found = {0};

    memset(part, 0, len);
    if (!memcmp(saved, part, len))
        return;
    runtime_input_replay(input, &found);
    if (found.len == functions.len && !memcmp(found.items, functions.data, found.len))
        return;
    memcpy(part, saved, len);
    if (len > TRIMMED_MIN_BYTES) {
        trim(input, functions, part, len / 2);
        trim(input, functions, part + len / 2, len - len / 2);
    }
}

static int trim_file(const char *path)
{
    AUTO_BYTES struct bytes input = {0};
    AUTO_BYTES struct bytes functions = {0};
    AUTO_VEC struct pieces pieces = {0};

    REQUIRE_OK(file_read(path, 16 * MIB, &input));
    runtime_input_replay(bytes_span(&input), &functions);
    REQUIRE(runtime_functions_hold_chain(bytes_span(&functions)));
    pieces_parse(bytes_span(&input), &pieces);
    for (size_t i = PIECE_MEMORY; i < pieces.len; i++) {
        if (pieces.items[i].bytes.len > KEPT_WHOLE_BYTES)
            trim(bytes_span(&input), bytes_span(&functions), (uint8_t *)pieces.items[i].bytes.data,
                 pieces.items[i].bytes.len);
    }
    return fwrite(input.items, 1, input.len, stdout) != input.len;
}

int main(int argc, char **argv)
{
    struct runtime_sample sample = {.runtime = RUNTIME_COUNT};

    if (argc == 2)
        return trim_file(argv[1]);

#define X(id, folder)                                                                              \
    if (argc > 2 && !strcmp(argv[1], #folder))                                                     \
        sample.runtime = RUNTIME_##id;
    RUNTIMES(X)
#undef X
    REQUIRE(sample.runtime < RUNTIME_COUNT);

    pid_t pid = fork();

    REQUIRE(pid >= 0);
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    if (record_process(pid, &sample))
        return 0;
    fprintf(stderr, "no sample of %s had the chain\n", argv[1]);
    return 1;
}
