/* The pipeline from a backend to named profiles, without root. */
#include <ucontext.h>

#include "naming.h"
#include "process/proc.h"
#include "script.h"
#include "unwind/replay.h"

#define AUTO_SCRIPT AUTO(script_free)
#define PIDS 4
#define SLOTS 3 /* places in a process at which a file can be mapped */
#define SLOT_BYTES (UINT64_C(1) << 32)
#define STEPS 1500

extern void *__libc_stack_end; // NOLINT(bugprone-reserved-identifier)

static volatile int sink;

#define FUNCTION(name, value)                                                                      \
    __attribute__((noinline)) static void name(void)                                               \
    {                                                                                              \
        sink = value;                                                                              \
    }
FUNCTION(alpha, 1)
FUNCTION(beta, 2)
FUNCTION(gamma_ray, 3)

/* Each is mapped so that its slot begins with its function. The last cannot be opened. */
static const struct file {
    const char *path;
    void (*function)(void);
    const char *frame;
} files[] = {
    {"own/a", alpha, "alpha"},
    {"own/b", beta, "beta"},
    {"own/c", gamma_ray, "gamma_ray"},
    {"/nowhere/gone.so", NULL, "gone.so+0x0"},
};

struct modelled_process {
    uint64_t image; /* 0 while the PID is free */
    const struct file *slots[SLOTS];
};

static uint64_t own_file_offset(void (*function)(void))
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};

    assert_true(proc_maps_read((uint32_t)getpid(), &maps));
    VEC_FOR_EACH(region, &maps.regions) {
        if (region->start <= (uintptr_t)function && (uintptr_t)function < region->end)
            return (uintptr_t)function - region->start + region->file_offset;
    }
    return 0;
}

static uint64_t slot_address(size_t slot)
{
    return (slot + 1) * SLOT_BYTES;
}

static void map_file(struct script *script, uint32_t pid, size_t slot, const struct file *file)
{
    static uint64_t offsets[ARRAY_LEN(files)];
    size_t index = (size_t)(file - files);

    if (!offsets[index])
        offsets[index] = own_file_offset(file->function);
    script_event(script, (struct process_event){PROCESS_MAP, pid,
                                                .region = {slot_address(slot),
                                                           slot_address(slot) + 4096,
                                                           offsets[index],
                                                           {.number = index + 1},
                                                           .name = file->path}});
}

static struct sample head_of(struct script *script, uint32_t pid, uint64_t image, uint32_t tid)
{
    return (struct sample){.count = 1,
                           .weight = 10,
                           .time_ns = ++script->now_ns,
                           .image = image,
                           .pid = pid,
                           .tid = tid,
                           .stack_end = STACK_WHOLE,
                           .comm = "test"};
}

/* "leaf<caller<..." */
static char *stack_text(const struct profile *profile, uint32_t sample)
{
    struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);
    char *text = xstrdup("");

    for (size_t i = 0; i < stack.len; i++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[i]];
        uint32_t function = profile->lines.items[location->first_line].function;
        AUTO_FREE char *before = text;

        text = xasprintf("%s%s%s", before, i ? "<" : "",
                         profile_string(profile, profile_function(profile, function)->name));
    }
    return text;
}

static uint32_t tid_of(const struct profile *profile, uint32_t sample)
{
    return (uint32_t)profile_find_label(profile, profile_sample(profile, sample).labels, "tid")
        ->number;
}

/* Takes a sample in one slot that was called from another. Returns the stack that it must have. */
static char *sample_at_random(struct script *script, uint32_t pid,
                              const struct modelled_process *process, uint32_t tid, uint64_t *seed)
{
    size_t leaf = random_next(seed) % SLOTS, caller = random_next(seed) % SLOTS;
    struct counted_sample counted = {
        head_of(script, pid, process->image, tid), {slot_address(caller)}, 1};

    counted.head.user_leaf = slot_address(leaf);
    VEC_PUSH(&script->counted, counted);
    if (!process->slots[leaf])
        return xstrdup("[unknown]<[truncated]");
    return xasprintf("%s<%s", process->slots[leaf]->frame,
                     process->slots[caller] ? process->slots[caller]->frame : "[truncated]");
}

static void change_at_random(struct script *script, struct modelled_process *processes,
                             uint32_t pid, uint64_t *seed)
{
    struct modelled_process *process = &processes[pid];
    uint32_t parent = 1 + random_next(seed) % PIDS;
    uint64_t choice = random_next(seed) % 8;

    if (!process->image) {
        parent = processes[parent].image ? parent : 0;
        *process = processes[parent];
        script_event(script, (struct process_event){PROCESS_FORK, pid, .parent_pid = parent});
        process->image = script->now_ns;
    } else if (choice == 0) {
        script_event(script, (struct process_event){PROCESS_LEADER_EXIT, .pid = pid});
        *process = (struct modelled_process){0};
    } else if (choice == 1) {
        script_event(script, (struct process_event){PROCESS_EXEC, .pid = pid});
        *process = (struct modelled_process){.image = script->now_ns};
    } else {
        size_t slot = random_next(seed) % SLOTS;

        process->slots[slot] = &files[random_next(seed) % ARRAY_LEN(files)];
        map_file(script, pid, slot, process->slots[slot]);
    }
}

static void play_at_random(uint64_t seed)
{
    AUTO_SCRIPT struct script script = {0};
    struct modelled_process processes[PIDS + 1] = {0};
    char *expected[STEPS] = {0}; /* by the thread of a sample */
    size_t in_profile[STEPS] = {0};

    script_start(&script);
    for (uint32_t step = 1; step < STEPS; step++) {
        uint32_t pid = 1 + random_next(&seed) % PIDS;
        uint64_t choice = random_next(&seed) % 200;

        if (choice == 0) {
            script_cut(&script);
        } else if (choice < 8) {
            event_base_loop(script.loop, EVLOOP_ONCE); /* which may drain */
        } else if (choice < 100 && processes[pid].image) {
            expected[step] = sample_at_random(&script, pid, &processes[pid], step, &seed);
            in_profile[step] = script.cuts;
        } else {
            change_at_random(&script, processes, pid, &seed);
        }
    }
    assert_true(script_finish(&script).whole_stacks > 50);
    for (size_t i = 0; i < script.profiles.len; i++) {
        const struct profile *profile = script.profiles.items[i];

        for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
            AUTO_FREE char *text = stack_text(profile, sample);
            AUTO_FREE char *wanted = TAKE(expected[tid_of(profile, sample)]);

            assert_non_null(wanted);
            assert_string_equal(text, wanted);
            assert_int_equal(in_profile[tid_of(profile, sample)], i);
            assert_int_equal(profile_values(profile, sample)[0], 1);
        }
    }
    for (size_t step = 0; step < STEPS; step++)
        assert_null(expected[step]);
}

TEST(any_order_of_fork_exec_mmap_and_exit_gives_each_sample_its_own_code_once)
{
    for (uint64_t seed = 1; seed <= 12; seed++)
        play_at_random(seed * 0x9e3779b97f4a7c15);
}

static void map_ourselves(struct script *script, uint32_t pid)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};

    assert_true(proc_maps_read((uint32_t)getpid(), &maps));
    script_event(script, (struct process_event){PROCESS_EXEC, .pid = pid});
    VEC_FOR_EACH(region, &maps.regions)
        script_event(script, (struct process_event){PROCESS_MAP, pid, .region = *region});
}

/* What the sampler would send of this thread, here. The stack has ASan's red zones in it. */
__attribute__((noinline, no_sanitize_address)) static struct stack_copy *copy_own_stack(void)
{
    struct stack_copy *copy = xcalloc(1, sizeof(*copy) + COPY_MAX_PAGES * ARCH_PAGE_BYTES);
    ucontext_t context;

    getcontext(&context);
#ifdef __aarch64__
    uint64_t ip = context.uc_mcontext.pc;

    memcpy(copy->sampled, context.uc_mcontext.regs, sizeof(context.uc_mcontext.regs));
    copy->sampled[ARCH_SP_REGISTER] = context.uc_mcontext.sp;
#else
    uint64_t ip = (uint64_t)context.uc_mcontext.gregs[REG_RIP];

    copy->sampled[ARCH_SP_REGISTER] = (uint64_t)context.uc_mcontext.gregs[REG_RSP];
    copy->sampled[ARCH_FP_REGISTER] = (uint64_t)context.uc_mcontext.gregs[REG_RBP];
#endif
    copy->state = walk_state_at(ip, copy->sampled);
    copy->start = copy->state.registers.sp;
    copy->end = (uintptr_t)__libc_stack_end + 64;
    copy->present_pages = UINT64_MAX;
    assert_true(copy->end - stack_copy_base(copy) < COPY_MAX_PAGES * ARCH_PAGE_BYTES);
    for (uint64_t at = copy->start; at < copy->end; at++)
        copy->bytes[at - stack_copy_base(copy)] =
            *(volatile uint8_t *)at; // NOLINT(performance-no-int-to-ptr)
    return copy;
}

static void assert_is_own_stack(const struct profile *profile, uint32_t sample, const char *caller)
{
    AUTO_FREE char *text = stack_text(profile, sample);
    AUTO_FREE char *start = xasprintf("copy_own_stack<%s<", caller);

    assert_memory_equal(text, start, strlen(start));
    assert_non_null(strstr(text, "<main<"));
    assert_string_equal(strrchr(text, '<'), "<_start");
}

TEST(a_copy_is_walked_after_its_process_and_its_profile_have_ended)
{
    AUTO_SCRIPT struct script script = {0};
    AUTO_FREE struct stack_copy *copy = copy_own_stack();

    script_start(&script);
    map_ourselves(&script, 7);

    struct sample head = head_of(&script, 7, 1, 7);

    head.user_leaf = copy->state.registers.ip;
    script_pass(&script, &(struct captured_sample){&head, .copy = copy});
    script_event(&script, (struct process_event){PROCESS_LEADER_EXIT, .pid = 7});
    for (int i = 0; i < 3; i++)
        script_cut(&script);

    assert_int_equal(script_finish(&script).whole_stacks, 1);
    assert_int_equal(profile_sample_count(script.profiles.items[0]), 1);
    assert_is_own_stack(script.profiles.items[0], 0, __func__);
}

TEST(a_held_stack_is_walked_once_for_the_samples_of_several_profiles)
{
    AUTO_SCRIPT struct script script = {0};
    AUTO_FREE struct stack_copy *copy = copy_own_stack();

    script_start(&script);
    map_ourselves(&script, 7);

    struct sample head = head_of(&script, 7, 1, 7);

    head.user_leaf = copy->state.registers.ip;

    struct held_stack *held = held_stack_new(&head, (struct chain){0}, (struct chain){0},
                                             (struct runtime_chain){0}, (struct span){0});

    held->head.count = 0;
    script_pass(&script, &(struct captured_sample){&held->head, .copy = copy, .held = held});
    for (int i = 0; i < 2; i++) {
        script_pass(&script, &(struct captured_sample){&head, .held = held});
        script_cut(&script);
    }
    held_stack_release(held);

    assert_int_equal(script_finish(&script).stack_copies, 1);
    assert_is_own_stack(script.profiles.items[0], 0, __func__);
    assert_is_own_stack(script.profiles.items[1], 0, __func__);
}

TEST(a_lost_sample_keeps_its_weight_and_its_reason)
{
    AUTO_SCRIPT struct script script = {0};

    script_start(&script);

    struct sample head = head_of(&script, 7, 1, 7);

    head.count = 3;
    script_pass(&script, &(struct captured_sample){&head, .is_lost = true, .loss = LOSS_RING_FULL});
    assert_int_equal(script_finish(&script).lost[LOSS_RING_FULL], 3);

    AUTO_FREE char *text = stack_text(script.profiles.items[0], 0);

    assert_string_equal(text, "[lost]");
    assert_int_equal(profile_values(script.profiles.items[0], 0)[1], 10);
}

TEST(a_sample_with_no_user_frame_still_names_its_program)
{
    AUTO_SCRIPT struct script script = {0};

    script_start(&script);
    script_event(&script, (struct process_event){PROCESS_EXEC, .pid = 7});
    map_file(&script, 7, 0, &files[0]);

    struct sample exiting = head_of(&script, 7, 1, 7);
    struct sample lost = head_of(&script, 7, 1, 8);

    exiting.kernel_leaf = UINT64_C(0xffffffff81000000);
    script_pass(&script, &(struct captured_sample){.head = &exiting});
    script_pass(&script, &(struct captured_sample){&lost, .is_lost = true, .loss = LOSS_RING_FULL});
    script_finish(&script);

    const struct profile *profile = script.profiles.items[0];

    assert_int_equal(profile_sample_count(profile), 2);
    for (uint32_t sample = 0; sample < 2; sample++) {
        const struct profile_label *label =
            profile_find_label(profile, profile_sample(profile, sample).labels, "executable");

        assert_non_null(label);
        assert_string_equal(profile_string(profile, label->text), "a");
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_order_of_fork_exec_mmap_and_exit_gives_each_sample_its_own_code_once),
        cmocka_unit_test(a_copy_is_walked_after_its_process_and_its_profile_have_ended),
        cmocka_unit_test(a_held_stack_is_walked_once_for_the_samples_of_several_profiles),
        cmocka_unit_test(a_lost_sample_keeps_its_weight_and_its_reason),
        cmocka_unit_test(a_sample_with_no_user_frame_still_names_its_program),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
