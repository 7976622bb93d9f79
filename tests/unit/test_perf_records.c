#include <elf.h>

#include "base/clock.h"
#include "capture/perf/entry_sp.h"
#include "capture/perf/registers.h"
#include "capture/perf/ring_plan.h"
#include "capture/perf/sample_maker.h"
#include "checks.h"

#define PID 5
#define TID 6
#define TIME_NS 77
#define SP UINT64_C(0x7ffc00000f00)
#define AUTO_TASKS AUTO(task_table_free)

static void put(struct bytes *bytes, uint64_t word)
{
    VEC_APPEND(bytes, (const uint8_t *)&word, sizeof(word));
}

static void put_if(struct bytes *bytes, uint64_t is_present, uint64_t word)
{
    if (is_present)
        put(bytes, word);
}

static struct span span_over(const struct bytes *bytes)
{
    return (struct span){bytes->items, bytes->len};
}

static void put_counters(struct bytes *bytes, uint64_t format)
{
    bool is_group = format & PERF_FORMAT_GROUP;

    put(bytes, is_group ? 2 : 500);
    put_if(bytes, format & PERF_FORMAT_TOTAL_TIME_ENABLED, 1);
    put_if(bytes, format & PERF_FORMAT_TOTAL_TIME_RUNNING, 1);
    for (uint64_t i = 0; i <= is_group; i++) {
        put_if(bytes, is_group, 500 + i);
        put_if(bytes, format & PERF_FORMAT_ID, 40 + i);
        put_if(bytes, format & RECORD_FORMAT_LOST, 1);
    }
}

/* In the order of perf_event_open(2). */
static void put_sample(struct bytes *bytes, const struct perf_event_attr *attr)
{
    uint64_t fields = attr->sample_type;

    put(bytes, PERF_RECORD_SAMPLE);
    put_if(bytes, fields & PERF_SAMPLE_IDENTIFIER, 40);
    put_if(bytes, fields & PERF_SAMPLE_IP, 0x1234);
    put_if(bytes, fields & PERF_SAMPLE_TID, (uint64_t)TID << 32 | PID);
    put_if(bytes, fields & PERF_SAMPLE_TIME, TIME_NS);
    put_if(bytes, fields & PERF_SAMPLE_ADDR, 1);
    put_if(bytes, fields & PERF_SAMPLE_ID, 40);
    put_if(bytes, fields & PERF_SAMPLE_STREAM_ID, 1);
    put_if(bytes, fields & PERF_SAMPLE_CPU, 3);
    put_if(bytes, fields & PERF_SAMPLE_PERIOD, 1000);
    if (fields & PERF_SAMPLE_READ)
        put_counters(bytes, attr->read_format);
    for (int i = 0; i < 3; i++)
        put_if(bytes, fields & PERF_SAMPLE_CALLCHAIN, 2);
    put_if(bytes, fields & PERF_SAMPLE_RAW, 4);
    for (int i = 0; i < 4; i++)
        put_if(bytes, fields & PERF_SAMPLE_BRANCH_STACK, 1);
    for (int i = 0; i < 3; i++)
        put_if(bytes, fields & PERF_SAMPLE_REGS_USER, PERF_SAMPLE_REGS_ABI_64);
    for (int i = 0; i < 4; i++)
        put_if(bytes, fields & PERF_SAMPLE_STACK_USER, i ? 8 : 16);
    put_if(bytes, fields & PERF_SAMPLE_WEIGHT, 1);
    put_if(bytes, fields & PERF_SAMPLE_DATA_SRC, 1);
    put_if(bytes, fields & PERF_SAMPLE_TRANSACTION, 1);
    for (int i = 0; i < 2; i++)
        put_if(bytes, fields & PERF_SAMPLE_REGS_INTR, PERF_SAMPLE_REGS_ABI_64);
    put_if(bytes, fields & PERF_SAMPLE_PHYS_ADDR, 1);
    put(bytes, 99);
}

TEST(a_sample_with_any_fields_reads_back_and_a_cut_one_fails)
{
    uint64_t seed = 1;

    for (int round = 0; round < 500; round++) {
        uint64_t fields = random_next(&seed) % PERF_SAMPLE_AUX | PERF_SAMPLE_CGROUP;
        struct perf_event_attr attr = {.sample_type = fields,
                                       .sample_period = 7,
                                       .read_format = random_next(&seed) % 32,
                                       .sample_regs_user = 0x11,
                                       .sample_regs_intr = 0x4};
        AUTO_BYTES struct bytes bytes = {0};
        struct sample_record sample;
        struct sample_counter counter;
        size_t counters = 0;

        put_sample(&bytes, &attr);
        assert_true(sample_record_parse(&attr, span_over(&bytes), &sample));
        assert_int_equal(sample.origin.tid, fields & PERF_SAMPLE_TID ? TID : 0);
        assert_int_equal(sample.origin.time_ns, fields & PERF_SAMPLE_TIME ? TIME_NS : 0);
        assert_int_equal(sample.period, fields & PERF_SAMPLE_PERIOD ? 1000 : 7);
        assert_int_equal(sample.callchain.len, fields & PERF_SAMPLE_CALLCHAIN ? 16 : 0);
        assert_int_equal(sample.stack.len, fields & PERF_SAMPLE_STACK_USER ? 8 : 0);
        assert_int_equal(sample.cgroup_id, 99);
        for (; sample_record_counter(&attr, &sample, counters, &counter); counters++) {
            assert_int_equal(counter.value, 500 + counters);
            assert_int_equal(counter.event_id,
                             attr.read_format & PERF_FORMAT_ID ? 40 + counters : 0);
        }
        assert_int_equal(
            counters, fields & PERF_SAMPLE_READ ? 1 + !!(attr.read_format & PERF_FORMAT_GROUP) : 0);
        bytes.len = random_next(&seed) % bytes.len;
        assert_false(sample_record_parse(&attr, span_over(&bytes), &sample));
    }
}

TEST(a_side_band_record_has_its_trailer_whatever_the_samples_have)
{
    uint64_t seed = 2;

    for (int round = 0; round < 200; round++) {
        uint64_t fields = random_next(&seed) % PERF_SAMPLE_AUX;
        struct perf_event_attr attr = {.sample_type = fields, .sample_id_all = 1};
        AUTO_BYTES struct bytes bytes = {0};
        struct side_record record;

        put(&bytes, PERF_RECORD_COMM);
        put(&bytes, (uint64_t)TID << 32 | PID);
        put(&bytes, 'x');
        put_if(&bytes, fields & PERF_SAMPLE_TID, 1);
        put_if(&bytes, fields & PERF_SAMPLE_TIME, TIME_NS);
        put_if(&bytes, fields & PERF_SAMPLE_ID, 40);
        put_if(&bytes, fields & PERF_SAMPLE_STREAM_ID, 1);
        put_if(&bytes, fields & PERF_SAMPLE_CPU, 3);
        put_if(&bytes, fields & PERF_SAMPLE_IDENTIFIER, 40);
        assert_true(side_record_parse(&attr, span_over(&bytes), &record));
        assert_int_equal(record.type, SIDE_RENAME);
        assert_string_equal(record.comm, "x");
        assert_int_equal(record.origin.time_ns, fields & PERF_SAMPLE_TIME ? TIME_NS : 0);
        assert_int_equal(record.origin.event_id,
                         fields & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER) ? 40 : 0);
        bytes.len -= sizeof(uint64_t);
        assert_false(side_record_parse(&attr, span_over(&bytes), &record));
    }
}

static bool apply(struct task_table *tasks, enum side_record_type type, uint32_t pid, uint32_t tid,
                  uint64_t time_ns)
{
    struct side_record record = {
        type, {.time_ns = time_ns}, pid, tid, .parent_pid = PID, .parent_tid = PID, .comm = "app"};

    return task_table_apply(tasks, &record);
}

TEST(a_fork_keeps_the_name_and_only_a_new_program_or_process_has_a_new_image)
{
    AUTO_TASKS struct task_table tasks = {0};

    apply(&tasks, SIDE_EXEC, PID, PID, 1);

    uint64_t image = task_table_get(&tasks, PID, PID)->image;

    apply(&tasks, SIDE_FORK, PID, TID, 2);
    apply(&tasks, SIDE_FORK, 9, 9, 3);
    assert_string_equal(task_table_get(&tasks, PID, TID)->comm, "app");
    assert_string_equal(task_table_get(&tasks, 9, 9)->comm, "app");
    assert_int_equal(task_table_get(&tasks, PID, PID)->image, image);
    assert_int_not_equal(task_table_get(&tasks, 9, 9)->image, image);
    assert_false(apply(&tasks, SIDE_EXIT, PID, PID, 4));
    assert_true(apply(&tasks, SIDE_EXIT, PID, TID, 5));
    apply(&tasks, SIDE_EXEC, PID, PID, 6);
    assert_int_not_equal(task_table_get(&tasks, PID, PID)->image, image);
}

/* The backend asks for a parent's name before the record of that thread's own start is applied. */
TEST(a_thread_that_was_met_before_its_start_counts_once)
{
    AUTO_TASKS struct task_table tasks = {0};

    task_table_get(&tasks, PID, TID);
    apply(&tasks, SIDE_FORK, PID, TID, 1);
    assert_false(apply(&tasks, SIDE_EXIT, PID, TID, 2));
    apply(&tasks, SIDE_FORK, PID, TID, 3);
    assert_false(apply(&tasks, SIDE_EXIT, PID, PID, 4));
    assert_true(apply(&tasks, SIDE_EXIT, PID, TID, 5));
}

TEST(tasks_that_have_ended_do_not_pile_up)
{
    AUTO_TASKS struct task_table tasks = {0};

    for (uint32_t pid = 100; pid < 50000; pid++) {
        apply(&tasks, SIDE_FORK, pid, pid, pid * NS_PER_MS);
        apply(&tasks, SIDE_EXIT, pid, pid, pid * NS_PER_MS);
    }
    assert_in_range(tasks.by_tid.len, 1000, 2500);
}

/* Frames that look like a count and pointers, and then what the kernel starts a program with. */
static void put_first_stack(struct bytes *stack, uint64_t arguments, uint64_t variables)
{
    const uint64_t vector[] = {AT_HWCAP, 1, AT_PAGESZ, 4096, AT_CLKTCK, 100, AT_NULL, 0};

    put(stack, 1);
    put(stack, SP + 4000);
    put(stack, arguments);
    for (uint64_t i = 0; i < arguments + variables + 2; i++)
        put(stack, i == arguments || i == arguments + variables + 1 ? 0 : SP + 4000 + i);
    VEC_APPEND(stack, (const uint8_t *)vector, sizeof(vector));
}

TEST(the_first_stack_pointer_is_found_only_with_all_that_lies_above_it)
{
    for (uint64_t arguments = 1; arguments < 5; arguments++) {
        for (uint64_t variables = 0; variables < 5; variables++) {
            AUTO_BYTES struct bytes stack = {0};

            put_first_stack(&stack, arguments, variables);
            assert_int_equal(entry_sp_find(span_over(&stack), SP), SP + 16);
            assert_int_equal(entry_sp_find((struct span){stack.items + 24, stack.len - 24}, SP), 0);
            assert_int_equal(entry_sp_find((struct span){stack.items, stack.len - 24}, SP), 0);
        }
    }
}

TEST(a_sample_becomes_a_copy_where_it_has_one_and_else_a_chain_to_check)
{
    AUTO_TASKS struct task_table tasks = {0};
    AUTO_BYTES struct bytes stack = {0};
    struct sample_maker *maker = sample_maker_new(KERNEL_MAX_FRAMES);
    const uint64_t chain[] = {PERF_CONTEXT_KERNEL, 0x9000, 0x9101, PERF_CONTEXT_USER, 0x100, 0x201};
    uint64_t registers[ARCH_REGISTER_COUNT + 1];
    struct sample_record record = {.origin = {.pid = PID, .tid = PID},
                                   .has_callchain = true,
                                   .callchain = {(const uint8_t *)chain, sizeof(chain)}};
    struct captured_sample sample;
    const struct sample *head = sample_maker_make(maker, &tasks, &record, &sample);

    assert_int_equal(head->kernel_leaf, 0x9000);
    assert_int_equal(sample.kernel.frames[0], 0x9100);
    assert_int_equal(head->user_leaf, 0x100);
    assert_int_equal(sample.user.frames[0], 0x200);
    assert_int_equal(head->stack_end, TRUNCATED_KERNEL_WALK);
    assert_null(sample.copy);

    for (size_t i = 0; i < ARRAY_LEN(registers); i++)
        registers[i] = SP;
    put_first_stack(&stack, 1, 1);
    record.register_abi = PERF_SAMPLE_REGS_ABI_64;
    record.register_mask = user_registers_mask();
    record.registers = (struct span){(const uint8_t *)registers, sizeof(registers)};
    record.stack = span_over(&stack);
    sample_maker_make(maker, &tasks, &record, &sample);
    assert_int_equal(sample.user.len, 0);
    assert_int_equal(sample.copy->entry_sp, SP + 16);
    assert_true(sample.copy->reaches_top);
    assert_memory_equal(sample.copy->bytes + (SP - stack_copy_base(sample.copy)), stack.items,
                        sample.copy->end - SP);
    sample_maker_free(maker);
}

TEST(every_ring_plan_holds_several_copies_and_the_least_fits_any_user)
{
    const uint64_t usual_mlock_bytes = 516 * KIB;

    for (uint32_t hz = 1; hz <= 100000; hz *= 10) {
        for (uint32_t cpus = 1; cpus <= 1024; cpus *= 4) {
            struct ring_plan plan;
            uint64_t least_bytes = UINT64_MAX;

            for (uint32_t halvings = 0; ring_plan_make(hz, cpus, true, halvings, &plan);
                 halvings++) {
                assert_true(plan.sample_ring_bytes + plan.sideband_bytes < least_bytes);
                assert_true(plan.sample_ring_bytes >= 8 * plan.copy_bytes);
                assert_in_range(plan.copy_bytes, 8 * KIB, UINT16_MAX);
                assert_in_range(plan.wake_bytes, 1, plan.sample_ring_bytes / 4);
                least_bytes = plan.sample_ring_bytes + plan.sideband_bytes;
            }
            assert_true(least_bytes < usual_mlock_bytes);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_with_any_fields_reads_back_and_a_cut_one_fails),
        cmocka_unit_test(a_side_band_record_has_its_trailer_whatever_the_samples_have),
        cmocka_unit_test(a_fork_keeps_the_name_and_only_a_new_program_or_process_has_a_new_image),
        cmocka_unit_test(a_thread_that_was_met_before_its_start_counts_once),
        cmocka_unit_test(tasks_that_have_ended_do_not_pile_up),
        cmocka_unit_test(the_first_stack_pointer_is_found_only_with_all_that_lies_above_it),
        cmocka_unit_test(a_sample_becomes_a_copy_where_it_has_one_and_else_a_chain_to_check),
        cmocka_unit_test(every_ring_plan_holds_several_copies_and_the_least_fits_any_user),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
