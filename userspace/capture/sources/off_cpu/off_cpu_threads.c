#include "capture/sources/off_cpu/off_cpu_threads.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "capture/bpf/source.h"
#include "runtime/memory.h"

#define COPY_MAX_BYTES ((uint64_t)COPY_MAX_PAGES * ARCH_PAGE_BYTES)

/* The memory of the process whose thread came last. The iterator mostly gives those in a row. */
struct stack_reader {
    struct target_memory memory;
    uint64_t image;
    bool is_open;
};

static void close_reader(struct stack_reader *reader)
{
    if (reader->is_open)
        target_close(&reader->memory);
}

static bool turn_to_process(struct stack_reader *reader, const struct sample *head)
{
    if (reader->memory.pid != head->pid || reader->image != head->image) {
        close_reader(reader);
        reader->memory.pid = head->pid;
        reader->image = head->image;
        reader->is_open = target_open(&reader->memory);
    }
    return reader->is_open;
}

/* Page by page, because those above one that fails may still be there. */
static void read_pages(struct target_memory *memory, struct stack_copy *copy)
{
    uint64_t base = stack_copy_base(copy);

    memory->bytes_left = COPY_MAX_BYTES;
    memory->reads_left = COPY_MAX_PAGES;
    for (uint64_t offset = 0; base + offset < copy->end; offset += ARCH_PAGE_BYTES) {
        if (target_read(memory, base + offset, copy->bytes + offset,
                        MIN(ARCH_PAGE_BYTES, copy->end - base - offset)))
            copy->present_pages |= UINT64_C(1) << offset / ARCH_PAGE_BYTES;
    }
}

/* 0 where it is not known. */
static uint64_t top_of_stack(const struct found_thread *found, uint64_t sp)
{
    uint64_t main_top = found->entry_sp + sizeof(struct frame_record);

    if (main_top - sp < STACK_MAX_BYTES)
        return main_top;
    return found->thread_pointer - sp < STACK_MAX_BYTES ? found->thread_pointer : 0;
}

static void copy_stack(struct stack_reader *reader, const struct found_thread *found,
                       struct stack_copy *copy)
{
    uint64_t sp = found->registers[ARCH_SP_REGISTER];
    uint64_t top = top_of_stack(found, sp);

    *copy = (struct stack_copy){
        .state = walk_state_at(found->ip, found->registers),
        .entry_sp = found->entry_sp,
        .start = sp - MIN(sp, ARCH_RED_ZONE_BYTES),
    };
    memcpy(copy->sampled, found->registers, sizeof(copy->sampled));

    uint64_t base = stack_copy_base(copy);
    uint64_t max_bytes = top ? COPY_MAX_BYTES : (uint64_t)COPY_MODEST_PAGES * ARCH_PAGE_BYTES;

    copy->reaches_top = top && top - base <= max_bytes;
    copy->end = copy->reaches_top ? top : base + MIN(max_bytes, UINT64_MAX - base);
    if (turn_to_process(reader, &found->span.sample))
        read_pages(&reader->memory, copy);
}

static void hold(struct ledger *ledger, struct stack_reader *reader, struct found_thread *found,
                 struct stack_copy *copy)
{
    struct sample *head = &found->span.sample;
    struct captured_sample sample = {
        .head = head,
        .cgroup_names = {(const uint8_t *)found->cgroup_names, found->cgroup_bytes},
        .unmap_count = found->unmap_count,
    };

    head->time_ns = found->span.since_ns;
    if (!found->thread) {
        head->count = 1;
        sample.is_lost = true;
        sample.loss = LOSS_THREADS_FULL;
        bpf_capture_add_sample(ledger->capture, &sample);
        return;
    }
    bpf_capture_note_cgroup(ledger->capture, head->cgroup, sample.cgroup_names);
    /* A thread that a filter refuses is held too, for the names by which it is refused. */
    if (found->span.is_held && (found->kernel_len || found->ip) &&
        bpf_capture_accepts(ledger->capture, &sample)) {
        for (size_t i = 0; i < found->kernel_len; i++)
            found->kernel[i] = walk_call_site(found->kernel[i]);
        if (found->kernel_len) {
            head->kernel_leaf = found->kernel[0];
            sample.kernel = (struct chain){found->kernel + 1, found->kernel_len - 1};
        }
        head->user_leaf = found->ip;
        if (head->stack_end == STACK_NOT_TAKEN)
            head->stack_end = STACK_WHOLE;
        if (found->ip && head->stack_end == STACK_WHOLE) {
            copy_stack(reader, found, copy);
            sample.copy = copy;
            sample.thread_pointer = found->thread_pointer;
        }
    }
    ledger_hold(ledger, found->thread, found->span.since_ns, &sample);
}

struct error *off_cpu_find_threads(struct bpf_link *iterator, struct helpers *helpers,
                                   struct ledger *ledger)
{
    AUTO_FD int fd = bpf_iter_create(bpf_link__fd(iterator));
    AUTO_FREE struct stack_copy *copy = xcalloc(1, sizeof(*copy) + COPY_MAX_BYTES);
    AUTO(close_reader) struct stack_reader reader = {.memory.helpers = helpers};
    struct found_thread found;
    size_t len = 0;

    if (fd < 0)
        return error_errno(errno, "cannot list the threads that already wait");
    for (;;) {
        /* Reads of one record never let the kernel's buffer overflow, which would run the program
         * again for a thread that by then has its span. */
        ssize_t got = read(fd, (char *)&found + len, sizeof(found) - len);

        if (!got)
            return NULL;
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return error_errno(errno, "cannot list the threads that already wait");
        len += (size_t)MAX(got, 0);
        if (len == sizeof(found)) {
            hold(ledger, &reader, &found, copy);
            len = 0;
        }
    }
}
