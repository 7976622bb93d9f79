#include "capture/perf/sample_maker.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "base/memory.h"
#include "capture/perf/entry_sp.h"
#include "capture/perf/registers.h"

#define STACK_FIELD_MAX_BYTES UINT16_MAX /* a record's size has 16 bits */

struct sample_maker {
    uint32_t kernel_max_frames;
    struct sample head;
    uint64_t kernel[KERNEL_MAX_FRAMES]; /* the leaf and its callers */
    uint64_t user[USER_MAX_FRAMES];
    size_t kernel_len;
    size_t user_len;
    struct stack_copy *copy;
};

struct sample_maker *sample_maker_new(uint32_t kernel_max_frames)
{
    struct sample_maker *maker = xcalloc(1, sizeof(*maker));

    maker->kernel_max_frames = kernel_max_frames;
    maker->copy = xcalloc(1, sizeof(*maker->copy) + ARCH_PAGE_BYTES + STACK_FIELD_MAX_BYTES);
    return maker;
}

void sample_maker_free(struct sample_maker *maker)
{
    if (maker)
        free(maker->copy);
    free(maker);
}

static void push_frame(uint64_t *frames, size_t *len, size_t capacity, uint64_t address)
{
    if (*len == capacity || !address)
        return;
    frames[*len] = *len ? walk_call_site(address) : address;
    ++*len;
}

/* A guest's and a hypervisor's frames are left out: nothing here can name them. */
static void split_callchain(struct sample_maker *maker, const struct sample_record *record)
{
    struct cursor cursor = cursor_over(record->callchain);
    uint64_t context = 0;

    maker->kernel_len = maker->user_len = 0;
    while (cursor_left(&cursor)) {
        uint64_t word = cursor_u64(&cursor);

        if (word >= PERF_CONTEXT_MAX)
            context = word;
        else if (context == PERF_CONTEXT_KERNEL)
            push_frame(maker->kernel, &maker->kernel_len, KERNEL_MAX_FRAMES, word);
        else if (context == PERF_CONTEXT_USER)
            push_frame(maker->user, &maker->user_len, USER_MAX_FRAMES, word);
    }
    if (maker->kernel_len && maker->kernel_len >= maker->kernel_max_frames) {
        maker->kernel_len = MIN(maker->kernel_len + 1, KERNEL_MAX_FRAMES);
        maker->kernel[maker->kernel_len - 1] = KERNEL_FRAMES_CUT;
    }
    if (!maker->kernel_len && record->cpu_mode == PERF_RECORD_MISC_KERNEL)
        push_frame(maker->kernel, &maker->kernel_len, KERNEL_MAX_FRAMES, record->ip);
    if (!maker->user_len && record->cpu_mode == PERF_RECORD_MISC_USER)
        push_frame(maker->user, &maker->user_len, USER_MAX_FRAMES, record->ip);
}

static void fill_copy(struct stack_copy *copy, const struct user_registers *registers,
                      struct span stack, uint64_t entry_sp)
{
    uint64_t sp = registers->numbered[ARCH_SP_REGISTER];
    uint64_t len = MIN(MIN(stack.len, STACK_FIELD_MAX_BYTES), UINT64_MAX - sp);
    uint64_t to_top = entry_sp + sizeof(struct frame_record) - sp;
    bool reaches_top = entry_sp && to_top <= len;

    if (reaches_top)
        len = to_top;
    *copy = (struct stack_copy){
        .state = walk_state_at(registers->ip, registers->numbered),
        .entry_sp = entry_sp,
        .start = sp,
        .end = sp + len,
        .present_pages = UINT64_MAX,
        .reaches_top = reaches_top,
        .is_packed = len <= ARCH_PAGE_BYTES,
    };
    memcpy(copy->sampled, registers->numbered, sizeof(copy->sampled));
    if (len)
        memcpy(copy->bytes + (sp - stack_copy_base(copy)), stack.data, len);
}

static void add_copy(struct sample_maker *maker, struct task *leader,
                     const struct sample_record *record, const struct user_registers *registers,
                     struct captured_sample *out)
{
    /* In exit and exec the registers outlive the memory that they point to. */
    if (maker->kernel_len && !record->stack.len && user_registers_may_end_program(registers))
        return;
    maker->head.user_leaf = registers->ip;
    if (record->register_abi != PERF_SAMPLE_REGS_ABI_64) {
        maker->head.stack_end = TRUNCATED_FOREIGN_ABI;
        return;
    }
    if (!leader->entry_sp && record->origin.pid == record->origin.tid)
        leader->entry_sp = entry_sp_find(record->stack, registers->numbered[ARCH_SP_REGISTER]);
    fill_copy(maker->copy, registers, record->stack, leader->entry_sp);
    out->copy = maker->copy;
}

struct sample *sample_maker_make(struct sample_maker *maker, struct task_table *tasks,
                                 const struct sample_record *record, struct captured_sample *out)
{
    const struct record_origin *origin = &record->origin;
    struct sample *head = &maker->head;
    struct user_registers registers;

    *head = (struct sample){
        .count = 1,
        .weight = record->period,
        .time_ns = origin->time_ns,
        .pid = origin->pid,
        .cpu = origin->cpu,
        .stack_end = STACK_WHOLE,
    };
    *out = (struct captured_sample){.head = head, .times_ns = &head->time_ns, .time_count = 1};
    if (origin->tid != RECORD_REAPED_ID) {
        head->tid = origin->tid;
        memcpy(head->thread_comm, task_table_get(tasks, head->pid, head->tid)->comm, COMM_BYTES);
    }

    struct task *leader = task_table_get(tasks, origin->pid, origin->pid);

    memcpy(head->comm, leader->comm, COMM_BYTES);
    head->image = leader->image;
    split_callchain(maker, record);
    if (maker->kernel_len) {
        head->kernel_leaf = maker->kernel[0];
        out->kernel = (struct chain){maker->kernel + 1, maker->kernel_len - 1};
    }
    /* `stack.data` is set wherever the event asks for a copy, even if that came out empty. */
    if (record->stack.data && user_registers_read(record, &registers) && registers.ip) {
        add_copy(maker, leader, record, &registers, out);
    } else if (maker->user_len) {
        head->user_leaf = maker->user[0];
        head->stack_end = TRUNCATED_KERNEL_WALK;
        out->user = (struct chain){maker->user + 1, maker->user_len - 1};
    } else if (!record->has_callchain) {
        head->stack_end = TRUNCATED_KERNEL_WALK;
    }
    return head;
}
