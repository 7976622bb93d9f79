/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Lists the Go processes, and copies the heap profile of one that ends.
 *
 * A Go process always has a second thread. However the process ends, the kernel sends SIGKILL to
 * the other threads, which take it while the memory is still there. The first of them makes the
 * copy, so one tracepoint serves an exit, a fatal signal and an OOM kill.
 *
 * A process may end before the collector has inspected its file. Its list of buckets is then found
 * by the hash that each bucket has of itself, and its data pages go along, so that the collector
 * can check that and find the rate. */
#pragma once

#include "abi/go_heap.h"
#include "sampler/filter.h"

#define GO_SIGKILL 9
#define GO_SIGURG 23
#define GO_SIGPROF 27
#define GO_SA_ONSTACK 0x08000000
#define GO_GROUP_EXIT 0x4 /* SIGNAL_GROUP_EXIT, which an exec does not set */

#define GO_PAGE_WORDS (GO_COPY_PAGE_BYTES / 8)
#define GO_COUNT_BYTES (GO_CYCLES * GO_MAX_CYCLE_WORDS * 8)
#define GO_BUCKETS_PER_BATCH 256
#define GO_MAX_HASHED_FRAMES 256

/* Around the end of the initialized data. The linker puts small variables first in each section. */
#define GO_PAGES_BEFORE_BSS 256
#define GO_PAGES_OF_BSS 128

/* A copy runs with interrupts off. It has GO_COPY_MAX_BUCKETS steps, each about the work of copying
 * a bucket of the usual size. */
#define GO_FRAMES_PER_STEP 64
#define GO_STEPS_OF_GUESS 8

/* Anybody can have processes killed in a loop, so their copies get a share of each CPU's time. */
#define GO_TIME_SHARE 100
#define GO_BURST_NS (40 * 1000000ULL)

enum {
    GO_WORK_OF_COPY,
    GO_WORK_OF_LIST,
    GO_WORK_COUNT
};

struct go_work {
    struct go_process process;
    uint64_t next_bucket;
    uint64_t cycle_words; /* not 0 where idle buckets are left out */
    int64_t steps_left;
    uint64_t paid_at_ns[2]; /* when the copies so far are within the share; OOM victims' second */
    struct {
        struct go_record record;
        uint64_t words[GO_PAGE_WORDS];
    } page;
    struct {
        struct go_record record;
        struct go_bucket head;
        uint64_t words[GO_MAX_FRAMES + 2 * GO_COUNT_BYTES / 8];
    } bucket;
};

/* A copy runs with interrupts off, and can come in the middle of a listing. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, GO_WORK_COUNT);
    __type(key, uint32_t);
    __type(value, struct go_work);
} go_works SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t); /* an image */
    __type(value, struct go_place);
} go_places SEC(".maps");

/* The images whose copy has begun. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, uint8_t);
} go_ended SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} go_ring SEC(".maps");

/* Without it only a process that was killed is copied, as the OOM killer's victims are. */
const volatile bool go_copies_every_end = false;
INLINE uint64_t go_handler_of(struct sighand_struct *handlers, int signal)
{
    uint64_t action = (uint64_t)handlers + bpf_core_field_offset(handlers->action) +
                      (uint64_t)(signal - 1) * bpf_core_type_size(struct k_sigaction);
    uint64_t handler = (uint64_t)BPF_CORE_READ((struct k_sigaction *)action, sa.sa_handler);

    return handler > 1 && BPF_CORE_READ((struct k_sigaction *)action, sa.sa_flags) & GO_SA_ONSTACK
               ? handler
               : 0;
}

/* Go preempts by SIGURG, also as a library. A program that ignores it still handles SIGPROF. */
INLINE uint64_t go_signal_handler(struct task_struct *task)
{
    struct sighand_struct *handlers = BPF_CORE_READ(task, sighand);

    return go_handler_of(handlers, GO_SIGURG) ?: go_handler_of(handlers, GO_SIGPROF);
}

/* Returns whether the name of the cgroup at `address` fitted. */
__attribute__((noinline)) int go_add_cgroup_name(uint32_t work_index, uint64_t address)
{
    struct go_work *work = array_at(&go_works, work_index);
    struct cgroup *cgroup = (struct cgroup *)address;
    uint64_t offset = work ? work->process.cgroup_bytes : CGROUP_PATH_MAX_BYTES;

    OPAQUE(offset);
    if (!work || offset >= CGROUP_PATH_MAX_BYTES)
        return false;

    long size = bpf_probe_read_kernel_str(work->process.cgroup_names + offset,
                                          CGROUP_NAME_MAX_BYTES, BPF_CORE_READ(cgroup, kn, name));

    if (size <= 1 || offset + (uint64_t)size >= CGROUP_PATH_MAX_BYTES)
        return false;
    work->process.cgroup_bytes += (uint16_t)size;
    return true;
}

__attribute__((noinline)) int go_add_cgroup_path(uint32_t work_index, uint64_t address)
{
    struct go_work *work = array_at(&go_works, work_index);
    struct cgroup *cgroup = (struct cgroup *)address;
    int levels = BPF_CORE_READ(cgroup, level);

#pragma clang loop unroll(disable)
    for (int depth = 0; depth < CGROUP_MAX_DEPTH && levels; depth++, levels--) {
        if (!go_add_cgroup_name(work_index, (uint64_t)cgroup))
            break;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }

    uint64_t len = work ? work->process.cgroup_bytes : CGROUP_PATH_MAX_BYTES;

    OPAQUE(len);
    if (!work || len >= CGROUP_PATH_MAX_BYTES)
        return 0;
    work->process.cgroup_names[len] = 0;
    work->process.cgroup_names[len + 1] = (char)!levels;
    work->process.cgroup_bytes += 2;
    return 0;
}

/* Returns NULL unless the task belongs to a target that looks like Go. */
INLINE struct go_work *go_describe(struct task_struct *task, uint32_t work_index)
{
    uint64_t handler = go_signal_handler(task);
    struct go_work *work = array_at(&go_works, work_index);

    if (!handler || !work)
        return 0;

    struct task_struct *leader = READ(task, group_leader);
    struct go_process *process = &work->process;

    process->pid = task_tid(leader);
    if (!process->pid || !filter_passes_task(task, process->pid, task_tid(task)))
        return 0;

    struct cgroup *cgroup = task_cgroup(task);

    process->record = (struct go_record){GO_RECORD_PROCESS, 0, task_image(task, leader), handler};
    process->time_ns = bpf_ktime_get_ns();
    process->cgroup = cgroup_hash(cgroup, control.phase);
    process->cgroup_bytes = 0;
    *(struct comm *)process->comm = task_comm(leader);
    if (cgroup)
        go_add_cgroup_path(work_index, (uint64_t)BPF_CORE_READ(cgroup, self.cgroup));
    return work;
}

SEC("?iter/task")
int list_go_processes(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;

    if (!task || (!settings.filter_tids && READ(task, pid) != READ(task, tgid)))
        return 0;

    struct go_work *work = go_describe(task, GO_WORK_OF_LIST);

    if (work)
        bpf_seq_write(context->meta->seq, &work->process, sizeof(work->process));
    return 0;
}

/* Reads the bucket's head and frames into the working memory. Returns their size, or 0. */
INLINE uint64_t go_read_frames(struct go_work *work, uint64_t address, uint64_t max_frames)
{
    struct go_bucket *head = &work->bucket.head;

    if (bpf_probe_read_user(head, sizeof(*head), (void *)address) || !go_bucket_is_plausible(head))
        return 0;

    uint64_t count = head->frame_count;

    OPAQUE(count);
    if (count > max_frames ||
        bpf_probe_read_user(work->bucket.words, count * 8, (void *)(address + sizeof(*head))))
        return 0;
    return sizeof(*head) + count * 8;
}

__attribute__((noinline)) int go_is_bucket(uint64_t address)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);
    uint64_t hash = 0;

    if (!work || address % 8 || address < 16 * GO_COPY_PAGE_BYTES || address >> 48 ||
        work->steps_left <= 0)
        return false;
    work->steps_left -= GO_STEPS_OF_GUESS;
    if (!go_read_frames(work, address, GO_MAX_HASHED_FRAMES) || !work->bucket.head.hash)
        return false;
#pragma clang loop unroll(disable)
    for (uint64_t i = 0; i < GO_MAX_HASHED_FRAMES; i++) {
        if (i == *(volatile uint64_t *)&work->bucket.head.frame_count)
            break;
        hash = go_hash_add(hash, work->bucket.words[i]);
    }
    return go_hash_finish(hash, work->bucket.head.block_bytes) == work->bucket.head.hash;
}

/* Among the program's variables, only the head of the list points to a bucket. */
__attribute__((noinline)) uint64_t go_find_list_in_page(void)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);

    if (!work)
        return 0;
#pragma clang loop unroll(disable)
    for (uint64_t i = 0; i < GO_PAGE_WORDS; i++) {
        if (go_is_bucket(work->page.words[i]))
            return work->page.words[i];
    }
    return 0;
}

/* A page that was never touched cannot be read, and is left out. */
__attribute__((noinline)) int go_send_page(uint64_t address, int may_hold_list)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);

    address -= address % GO_COPY_PAGE_BYTES;
    if (!work || bpf_probe_read_user(work->page.words, GO_COPY_PAGE_BYTES, (void *)address))
        return 0;
    work->page.record = (struct go_record){GO_RECORD_PAGE, 0, work->process.record.image, address};
    bpf_ringbuf_output(&go_ring, &work->page, sizeof(work->page), BPF_RB_NO_WAKEUP);
    if (may_hold_list && !work->next_bucket)
        work->next_bucket = go_find_list_in_page();
    return 0;
}

__attribute__((noinline)) int go_send_data(uint64_t start, uint64_t bss)
{
#pragma clang loop unroll(disable)
    for (uint64_t i = 0; i < GO_PAGES_OF_BSS; i++)
        go_send_page(bss + i * GO_COPY_PAGE_BYTES, true);
#pragma clang loop unroll(disable)
    for (uint64_t i = 0; i < GO_PAGES_BEFORE_BSS; i++) {
        bss -= GO_COPY_PAGE_BYTES;
        if (bss + GO_COPY_PAGE_BYTES <= start)
            break;
        go_send_page(bss, false);
    }
    return 0;
}

INLINE bool go_holds_nothing(const uint64_t *counts, uint64_t cycle_words)
{
    uint64_t held = 0;

#pragma unroll
    for (int i = 0; i < GO_CYCLES; i++)
        held += cycle_words == 2 ? counts[2 * i] - counts[2 * i + 1]
                                 : counts[4 * i] - counts[4 * i + 1];
    return !held;
}

/* Returns whether there is another one to send. */
__attribute__((noinline)) int go_send_bucket(void)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);
    uint64_t address = work ? work->next_bucket : 0;

    if (!work || !address || work->steps_left <= 0)
        return false;

    uint64_t size = go_read_frames(work, address, GO_MAX_FRAMES);

    OPAQUE(size);
    if (!size || size > sizeof(struct go_bucket) + GO_MAX_FRAMES * 8)
        return false;
    work->steps_left -= 1 + (int64_t)(work->bucket.head.frame_count / GO_FRAMES_PER_STEP);

    /* Counts on the next page read as zeros where Go has yet to touch that page. */
    char *counts = (char *)&work->bucket.head + size;
    uint64_t near = GO_COPY_PAGE_BYTES - (address + size) % GO_COPY_PAGE_BYTES;

    bpf_probe_read_user(counts, GO_COUNT_BYTES, (void *)(address + size));
    OPAQUE(near);
    if (near < GO_COUNT_BYTES)
        bpf_probe_read_user(counts, near, (void *)(address + size));
    work->bucket.record =
        (struct go_record){GO_RECORD_BUCKET, 0, work->process.record.image, address};
    if ((!work->cycle_words || !go_holds_nothing((const uint64_t *)counts, work->cycle_words)) &&
        bpf_ringbuf_output(&go_ring, &work->bucket,
                           sizeof(struct go_record) + size + GO_COUNT_BYTES, BPF_RB_NO_WAKEUP))
        return false;
    work->next_bucket = work->bucket.head.older;
    return true;
}

__attribute__((noinline)) int go_send_batch(void)
{
#pragma clang loop unroll(disable)
    for (int i = 0; i < GO_BUCKETS_PER_BATCH; i++) {
        if (!go_send_bucket())
            return false;
    }
    return true;
}

__attribute__((noinline)) int go_send_buckets(void)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);

    if (!work)
        return 0;

    struct go_record end = {GO_RECORD_END, 0, work->process.record.image, work->next_bucket};

#pragma clang loop unroll(disable)
    for (int i = 0; i < GO_COPY_MAX_BUCKETS / GO_BUCKETS_PER_BATCH; i++) {
        if (!go_send_batch())
            break;
    }
    if (work->next_bucket)
        end.type = GO_RECORD_EARLY_END;
    bpf_ringbuf_output(&go_ring, &end, sizeof(end), BPF_RB_FORCE_WAKEUP);
    return 0;
}

__attribute__((noinline)) int go_send_copy(int was_killed, uint64_t data, uint64_t bss)
{
    struct go_work *work = array_at(&go_works, GO_WORK_OF_COPY);

    if (!work)
        return 0;

    uint64_t image = work->process.record.image;
    const struct go_place *place = bpf_map_lookup_elem(&go_places, &image);

    work->next_bucket = 0;
    work->steps_left = GO_COPY_MAX_BUCKETS;
    work->cycle_words = place && !go_copies_every_end ? place->cycle_words : 0;
    work->process.was_killed = was_killed;
    work->process.lacks_idle_buckets = work->cycle_words;
    if (bpf_ringbuf_output(&go_ring, &work->process, sizeof(work->process), BPF_RB_FORCE_WAKEUP)) {
        __sync_fetch_and_add(&control.go_copies_lost, 1);
        return 0;
    }
    if (place) {
        go_send_page(place->rate_address, false);
        go_send_page(place->list_address, false);
        work->next_bucket = work->page.words[place->list_address / 8 % GO_PAGE_WORDS];
    } else {
        go_send_data(data, bss);
    }
    return go_send_buckets();
}

SEC("?raw_tp/signal_deliver")
int on_go_signal(struct bpf_raw_tracepoint_args *context)
{
    if ((int)context->args[0] != GO_SIGKILL)
        return 0;

    struct task_struct *task = current_task();
    struct signal_struct *group = BPF_CORE_READ(task, signal);
    bool was_killed = BPF_CORE_READ(group, group_exit_code) == GO_SIGKILL;

    if (!(BPF_CORE_READ(group, flags) & GO_GROUP_EXIT) || !(was_killed || go_copies_every_end))
        return 0;

    struct go_work *work = go_describe(task, GO_WORK_OF_COPY);
    uint8_t present = 1;

    if (!work || bpf_map_update_elem(&go_ended, &work->process.record.image, &present, BPF_NOEXIST))
        return 0;

    /* The OOM killer marks its victim just after the signal, so a quick one counts as any other. */
    uint64_t *paid_at_ns = &work->paid_at_ns[0];
    uint64_t start_ns = work->process.time_ns;

    if (BPF_CORE_READ(group, oom_mm))
        paid_at_ns = &work->paid_at_ns[1];
    if (!go_copies_every_end && *paid_at_ns > start_ns + GO_BURST_NS * GO_TIME_SHARE) {
        __sync_fetch_and_add(&control.go_copies_lost, 1);
        return 0;
    }
    go_send_copy(was_killed, BPF_CORE_READ(task, mm, start_data),
                 BPF_CORE_READ(task, mm, end_data));
    if (*paid_at_ns < start_ns)
        *paid_at_ns = start_ns;
    *paid_at_ns += (bpf_ktime_get_ns() - start_ns) * GO_TIME_SHARE;
    return 0;
}
