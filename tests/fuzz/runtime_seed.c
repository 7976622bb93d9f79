/* Starts each runtime, stops it now and then, and keeps what one sample reads of its memory. */

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "process/proc.h"
#include "runtime/inspect_job.h"
#include "runtime_input.h"
#include "stack_input.h"

#define SEEDS_WANTED 12
#define PAUSE_CPU_NS (40 * NS_PER_MS)
#define MAX_CPU_NS (10 * NS_PER_SECOND)
#define STACK_BYTES (2 * KIB)

#define JAVA_SOURCE                                                                                \
    "class Busy { public static void main(String[] a) { var m = new java.util.TreeMap<String, "    \
    "Integer>(); for (int i = 0;; i++) m.merge(\"k\" + i % 999, 1, Integer::sum); } }"

static const char *const scripts[RUNTIME_COUNT] = {
    [RUNTIME_PYTHON] = "exec python3 -c 'def f(n):\n return sum(f(i) for i in range(n)) + 1\n"
                       "while f(5): pass'",
    [RUNTIME_PHP] = "exec php -r 'class A { static function f($n) { return $n ? array_sum("
                    "array_map(fn($i) => A::f($i - 1), range(1, $n))) : 1; } }"
                    "function g() { for (;;) yield A::f(3); } foreach (g() as $x);'",
    [RUNTIME_V8] = "exec node -e 'const leaf = n => n * 3 % 7;\n"
                   "function f(n) { return n ? f(n - 1) + [n].map(leaf)[0] : leaf(n); }\n"
                   "for (;;) { f(4); new Function(\"f\", \"for (let i = 0; i < 999; i++) f(1)\" + "
                   "\"//\" + Math.random())(f); }'",
    [RUNTIME_HOTSPOT] = "cd \"$0\" && echo '" JAVA_SOURCE "' >Busy.java && "
                        "exec java -Xmx64m -XX:+UseSerialGC -XX:+PerfDisableSharedMem Busy.java",
};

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

/* Java's launcher runs the program in the first thread that it starts. */
static pid_t second_thread(pid_t pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/task", pid);
    DIR *folder = opendir(path);
    pid_t tid = 0;

    for (struct dirent *entry; folder && (!tid || tid == pid) && (entry = readdir(folder));)
        tid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (folder)
        closedir(folder);
    return tid ?: pid;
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
    return true;
#else
    (void)out;
    return false;
#endif
}

static bool seed_stopped(pid_t tid, struct runtime_sample *sample)
{
    struct recording recording = {.pid = tid};
    AUTO_BYTES struct bytes seed = {0};
    struct {
        struct stack_input input;
        uint8_t bytes[STACK_BYTES];
    } stack;
    struct span facts = {(const uint8_t *)sample->file.facts, sizeof(sample->file.facts)};

    if (!read_registers(tid, &stack.input) ||
        !read_process(tid, stack.input.registers[ARCH_SP_REGISTER], stack.bytes, STACK_BYTES))
        return false;

    struct runtime_sample live = *sample;

    live.stack = (struct span){(const uint8_t *)&stack, sizeof(stack)};
    live.read = read_and_keep;
    live.context = &recording;

    bool is_good = runtime_sample_replay(&live) >= 2;

    while (facts.len && !facts.data[facts.len - 1])
        facts.len--;
    pieces_append(&seed, sample->runtime, facts);
    pieces_append(&seed, sample->load_bias, live.stack);
    VEC_APPEND(&seed, recording.memory.items, recording.memory.len);
    VEC_FREE(&recording.memory);
    if (is_good)
        seed_write(bytes_span(&seed));
    return is_good;
}

static bool seed_sample(pid_t tid, struct runtime_sample *sample)
{
    int status;

    if (ptrace(PTRACE_SEIZE, tid, 0, 0))
        return false;
    ptrace(PTRACE_INTERRUPT, tid, 0, 0);
    if (waitpid(tid, &status, __WALL) != tid || !WIFSTOPPED(status))
        return false;

    bool is_good = seed_stopped(tid, sample);

    /* A stop without an event is for a signal, which a JVM needs. */
    ptrace(PTRACE_DETACH, tid, 0, status >> 16 ? 0L : (long)WSTOPSIG(status));
    return is_good;
}

static unsigned seed_running(pid_t pid, struct runtime_sample *sample)
{
    bool is_inspected = false;
    unsigned count = 0;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock))
        return 0;
    for (uint64_t due_ns = PAUSE_CPU_NS; count < SEEDS_WANTED && due_ns < MAX_CPU_NS;) {
        siginfo_t ended = {0};

        usleep(10000);
        if (waitid(P_PID, (id_t)pid, &ended, WEXITED | WNOHANG | WNOWAIT) || ended.si_pid)
            break;
        if (clock_ns(clock) < due_ns)
            continue;
        is_inspected = is_inspected || inspect_process(pid, sample);
        if (is_inspected)
            count +=
                seed_sample(sample->runtime == RUNTIME_HOTSPOT ? second_thread(pid) : pid, sample);
        due_ns = clock_ns(clock) + PAUSE_CPU_NS;
    }
    return count;
}

void runtime_seed_all(void)
{
    const char *folder = fuzz_scratch();

    for (enum runtime_id runtime = 0; runtime < RUNTIME_COUNT; runtime++) {
        struct runtime_sample sample = {.runtime = runtime};
        pid_t pid = fork();

        REQUIRE(pid >= 0);
        if (!pid) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            execl("/bin/sh", "sh", "-c", scripts[runtime], folder, NULL);
            _exit(127);
        }
        if (!seed_running(pid, &sample))
            fprintf(stderr, "%s gave no seed, so its readers are barely fuzzed\n",
                    runtimes[runtime]->name);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
}
