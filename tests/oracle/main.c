/* Steps every thread of a command from its first instruction to its last. At each it walks the
 * stack as the profiler does, and compares that with the shadow stack:
 *
 *   right    whole, with just the calls that have not returned
 *   marked   not whole, and every call that it shows was made
 *   wrong    anything else
 *
 * longjmp and its kin are told as if called from where they are going, and that is right too.
 * The last line of the output is "right N marked N wrong N". */
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/u64_map.h"
#include "base/vec.h"
#include "shadow.h"
#include "walker.h"

#define USAGE                                                                                      \
    "usage: stack-oracle [OPTION]... -- COMMAND...\n"                                              \
    "  --steps N       end the command after so many instructions\n"                               \
    "  --after-ms N    let it run freely first, and then step only its main thread\n"              \
    "  --signal N      send this signal about every 1,000 instructions, once it is caught\n"       \
    "  --seed N        picks those instructions\n"                                                 \
    "  --fp            walk as --unwind fp does\n"                                                 \
    "  --no-cfi        do without call frame information\n"                                        \
    "  --guess         follow the frame pointer out of code without a rule, which is a fault\n"    \
    "  --list-marked   say where marked stacks end, too\n"

#define STATUS_CANNOT_TRACE 77
#define SIGNAL_MEAN_STEPS 1000
#define LEAVING_MAX_STEPS 64
#define MAX_REPORTS 1000
#define REPORTED_FRAMES 2

enum verdict {
    RIGHT,
    MARKED,
    WRONG,
    VERDICT_COUNT
};

struct doubt {
    uint64_t ip;
    struct call *truth;
    struct walked walked;
};

struct thread {
    struct registers registers;
    enum action action;
    bool has_run;
    bool enters_handler;
    struct shadow shadow;
    VEC(struct doubt) doubts; /* wrong, unless the running function is about to jump away */
};

struct oracle {
    uint64_t max_steps;
    uint64_t free_ms;
    uint64_t seed;
    int signal;
    bool lists_marked;
    pid_t pid;
    struct walker *walker;
    struct u64_map threads;
    struct u64_map reported; /* a set of addresses */
    uint64_t steps;
    uint64_t counts[VERDICT_COUNT];
};

/* Whether the callers from `first` on are among the calls from `*truth` on, with none left out but
 * at a gap. Leaves in `*truth` the call after the last. */
// NOLINTNEXTLINE(misc-no-recursion): once for each gap, since a recursive function fits in many
// places
static bool has_callers(const struct walked *walked, size_t first, struct call **truth)
{
    for (size_t i = first; i < walked->len; i++, *truth = (*truth)->outer) {
        const struct call *call = *truth;

        if (!call)
            return false;

        struct call *later = call->outer;

        if (walked->follows_gap[i] && has_callers(walked, i, &later)) {
            *truth = later;
            return true;
        }

        /* A walk by frame pointers takes a signal's trampoline for an ordinary caller, and so it
         * does a function that Go has interrupted, if the injected call is in a gap. */
        bool is_trampoline = call->outer && call->outer->handler_sp && walked->end != STACK_WHOLE;

        if (call->frame != walked->callers[i] &&
            !((is_trampoline || walked->follows_gap[i]) && call->resume - 1 == walked->callers[i]))
            return false;
    }
    return true;
}

/* Leaves in `*truth` the first call that the walk has left out. */
static enum verdict judge(const struct walked *walked, struct call **truth)
{
    if (!has_callers(walked, 0, truth))
        return WRONG;
    if (walked->end != STACK_WHOLE)
        return MARKED;
    /* Go's scheduler starts afresh in calls that never return, which the shadow stack checks. */
    return !*truth || walked->ends_in_go ? RIGHT : WRONG;
}

static void print_place(struct oracle *oracle, const char *before, uint64_t address)
{
    AUTO_FREE char *place = walker_place(oracle->walker, address);

    printf("%s%s\n", before, place);
}

static void report_wrong(struct oracle *oracle, const struct doubt *doubt)
{
    const struct call *truth = doubt->truth;
    const struct walked *walked = &doubt->walked;
    size_t same = 0;

    oracle->counts[WRONG]++;
    if (oracle->reported.len >= MAX_REPORTS || u64_map_put(&oracle->reported, doubt->ip, oracle))
        return;
    print_place(oracle, "wrong at ", doubt->ip);
    for (; same < walked->len && truth && truth->frame == walked->callers[same]; same++) {
        if (same + 1 == walked->len || !truth->outer ||
            truth->outer->frame != walked->callers[same + 1])
            print_place(oracle, "    last right caller ", truth->frame);
        truth = truth->outer;
    }
    for (size_t i = same; i < walked->len && i < same + REPORTED_FRAMES; i++)
        print_place(oracle, "    walked ", walked->callers[i]);
    for (size_t i = 0; truth && i < REPORTED_FRAMES; i++, truth = truth->outer)
        print_place(oracle, "    called ", truth->frame);
}

/* `has_jumped` says that the thread has just gone to another frame by neither call nor return. */
static void settle_doubts(struct oracle *oracle, struct thread *thread, bool has_jumped)
{
    uint64_t ip = thread->registers.ip;

    VEC_FOR_EACH(doubt, &thread->doubts) {
        struct call *truth = &(struct call){thread->shadow.top, .frame = ip - 1, .resume = ip};
        enum verdict verdict = has_jumped ? judge(&doubt->walked, &truth) : WRONG;

        /* A dynamic linker may give up its frames just before it jumps to the program's entry. */
        if (has_jumped && !thread->shadow.top && !doubt->walked.len)
            verdict = RIGHT;
        if (verdict == WRONG)
            report_wrong(oracle, doubt);
        else
            oracle->counts[verdict]++;
    }
    thread->doubts.len = 0;
}

static void check(struct oracle *oracle, struct thread *thread)
{
#define KEY(name, key, text) key,
    static const char *const reasons[] = {TRUNCATION_REASONS(KEY)};
    static struct doubt doubt;
    struct call *truth = doubt.truth = thread->shadow.top;
    const struct walked *walked = &doubt.walked;

    doubt.ip = thread->registers.ip;
    walker_walk(oracle->walker, &thread->registers, &doubt.walked);

    /* A coroutine returns to __startcontext, which goes on to setcontext with that return address
     * still in the link register. */
    if (ARCH_HAS_LINK_REGISTER && !truth && walked->len)
        truth = thread->shadow.spent;

    enum verdict verdict = judge(walked, &truth);

    if (verdict == WRONG) {
        VEC_PUSH(&thread->doubts, doubt);
        return;
    }
    oracle->counts[verdict]++;
    if (verdict == RIGHT && truth)
        truth->times_left_out++;

    uint64_t last = walked->len ? walked->callers[walked->len - 1] : doubt.ip;

    if (verdict == MARKED && oracle->lists_marked) {
        printf("marked %s", reasons[walked->end]);
        print_place(oracle, " after ", last);
    }
}

static void follow(struct oracle *oracle, struct thread *thread, const struct registers *now)
{
    struct registers before = thread->registers;
    enum action action = thread->action;
    bool has_jumped = false;

    thread->registers = *now;
    if (thread->enters_handler)
        shadow_enter_handler(&thread->shadow, now);
    else if (thread->has_run)
        has_jumped = shadow_follow(&thread->shadow, action, &before, now);
    shadow_follow_injection(&thread->shadow);
    if (has_jumped || action == ACTION_CALL || action == ACTION_RETURN ||
        thread->doubts.len > LEAVING_MAX_STEPS)
        settle_doubts(oracle, thread, has_jumped);
    if (action == ACTION_SYSTEM_CALL)
        walker_forget_mappings(oracle->walker);
    oracle->counts[RIGHT] -= thread->shadow.left_out_wrongly;
    oracle->counts[WRONG] += thread->shadow.left_out_wrongly;
    if (thread->shadow.left_out_wrongly)
        print_place(oracle, "wrong: whole stacks lacked the call before ", now->ip);
    thread->shadow.left_out_wrongly = 0;
    thread->action = tracee_action(now);
    check(oracle, thread);
    oracle->steps++;
}

/* Never into a handler, or signals could come faster than they are handled. */
static bool is_signal_due(struct oracle *oracle, const struct thread *thread)
{
    if (!oracle->signal || hash_combine(oracle->seed, oracle->steps) % SIGNAL_MEAN_STEPS ||
        thread->doubts.len || thread->shadow.has_switched)
        return false;
    for (const struct call *call = thread->shadow.top; call; call = call->outer) {
        if (call->handler_sp)
            return false;
    }
    return tracee_catches(oracle->pid, oracle->signal);
}

static void on_stop(struct oracle *oracle, pid_t tid, int status)
{
    struct thread *thread = u64_map_get(&oracle->threads, (uint64_t)tid);
    int signal = WSTOPSIG(status);
    bool is_event = status >> 16;
    struct registers now;

    if (!tracee_registers(tid, &now))
        return;
    if (!thread) {
        thread = xcalloc(1, sizeof(*thread));
        u64_map_put(&oracle->threads, (uint64_t)tid, thread);
        signal = SIGTRAP;
    }
    if (is_event) { /* within clone, which has yet to return */
        tracee_step(tid, 0);
        return;
    }
    /* After a system call, arm64 may stop twice at the next instruction. */
    if (signal == SIGTRAP && thread->has_run && !thread->enters_handler &&
        now.ip == thread->registers.ip && registers_sp(&now) == registers_sp(&thread->registers) &&
        (thread->action == ACTION_CALL || thread->action == ACTION_RETURN)) {
        tracee_step(tid, 0);
        return;
    }
    /* A stop for a signal comes before the next instruction has run. */
    if (signal == SIGTRAP) {
        follow(oracle, thread, &now);
        signal = 0;
        if (is_signal_due(oracle, thread))
            syscall(SYS_tgkill, oracle->pid, tid, oracle->signal);
    }
    thread->has_run = true;
    thread->enters_handler = signal && tracee_catches(oracle->pid, signal);
    tracee_step(tid, signal);
}

/* The calls that it has made by then are taken from a whole walk, and checked as they return. */
static bool skip_start(struct oracle *oracle)
{
    static struct walked walked = {.end = TRUNCATED_NO_RULE};
    struct thread *thread = xcalloc(1, sizeof(*thread));

    u64_map_put(&oracle->threads, (uint64_t)oracle->pid, thread);
    for (uint64_t ms = oracle->free_ms; walked.end != STACK_WHOLE; ms = 1) {
        if (!tracee_run_freely(oracle->pid, ms) ||
            !tracee_registers(oracle->pid, &thread->registers))
            return false;
        walker_forget_mappings(oracle->walker);
        walker_walk(oracle->walker, &thread->registers, &walked);
    }
    for (size_t i = walked.len; i--;)
        shadow_assume_call(&thread->shadow, walked.callers[i] + 1, walked.stack_pointers[i]);
    return true;
}

/* Returns whether the command succeeded, or ran for as long as it was to. */
static bool run(struct oracle *oracle)
{
    int status = W_STOPCODE(SIGTRAP);

    for (pid_t tid = oracle->pid; tid > 0; tid = waitpid(-1, &status, __WALL)) {
        if (oracle->steps >= oracle->max_steps)
            return !kill(oracle->pid, SIGKILL);
        if (WIFSTOPPED(status))
            on_stop(oracle, tid, status);
        else if (tid == oracle->pid)
            return !status;
    }
    return false;
}

static bool parse(int argc, char **argv, struct oracle *oracle, struct walker_options *walk)
{
    static const struct option options[] = {
        {"steps", required_argument, NULL, 'n'},
        {"signal", required_argument, NULL, 'k'},
        {"seed", required_argument, NULL, 's'},
        {"fp", no_argument, NULL, 'f'},
        {"no-cfi", no_argument, NULL, 'c'},
        {"guess", no_argument, NULL, 'g'},
        {"list-marked", no_argument, NULL, 'l'},
        {"after-ms", required_argument, NULL, 'a'},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "+", options, NULL)) >= 0;) {
        uint64_t number = optarg ? strtoull(optarg, NULL, 10) : 0;

        if (option == '?')
            return false;
        oracle->max_steps = option == 'n' ? number : oracle->max_steps;
        oracle->signal = option == 'k' ? (int)number : oracle->signal;
        oracle->free_ms = option == 'a' ? number : oracle->free_ms;
        oracle->seed = option == 's' ? number : oracle->seed;
        oracle->lists_marked |= option == 'l';
        walk->by_frame_pointers |= option == 'f';
        walk->ignores_cfi |= option == 'c';
        walk->guesses |= option == 'g';
    }
    return optind < argc;
}

int main(int argc, char **argv)
{
    struct oracle oracle = {.max_steps = UINT64_MAX};
    struct walker_options options = {0};
    struct registers first;
    cpu_set_t here = {0};

    if (!parse(argc, argv, &oracle, &options)) {
        fputs(USAGE, stderr);
        return 2;
    }
    setlinebuf(stdout);
    /* A step is several times quicker when tracer and tracee share a CPU. */
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof(here), &here);
    oracle.pid = tracee_start(argv + optind);
    if (oracle.pid < 0 || !tracee_registers(oracle.pid, &first)) {
        fprintf(stderr, "stack-oracle: cannot trace %s\n", argv[optind]);
        return STATUS_CANNOT_TRACE;
    }
    oracle.walker = walker_new(oracle.pid, registers_sp(&first), options);

    bool has_succeeded = (!oracle.free_ms || skip_start(&oracle)) && run(&oracle);

    U64_MAP_FOR_EACH(slot, &oracle.threads)
        settle_doubts(&oracle, slot->value, false);
    if (!has_succeeded)
        fprintf(stderr, "stack-oracle: %s failed\n", argv[optind]);
    printf("right %" PRIu64 " marked %" PRIu64 " wrong %" PRIu64 "\n", oracle.counts[RIGHT],
           oracle.counts[MARKED], oracle.counts[WRONG]);
    return !has_succeeded || oracle.counts[WRONG];
}
