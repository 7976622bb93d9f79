/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Sends the rest of a stack to userspace, where the kernel lacks a table to walk it by. */
#pragma once

#include "abi/layout.h"
#include "sampler/store.h"

/* Each CPU may copy 32 MiB a second, and save up 8 MiB. A small copy counts as 8 KiB, for what it
 * costs the collector. */
#define COPY_NS_PER_BYTE 30
#define COPY_BURST_NS ((uint64_t)COPY_NS_PER_BYTE << 23)
#define COPY_MIN_CHARGE_BYTES 8192

/* Where samples come in bursts, it may save up 128 MiB, and a small copy counts as 1 KiB. */
#define BURSTS_SAVED_NS ((uint64_t)COPY_NS_PER_BYTE << 27)
#define BURSTS_MIN_CHARGE_BYTES 1024

/* There the copies go on until the collector has seen some, so it is woken after this many. */
#define BURSTS_WAKE_BYTES (32 << 10)

#define COPY_TINY_BYTES 512
#define COPY_SMALL_BYTES 1536

/* Go keeps the running goroutine in a register, and that begins with the bounds of its stack. */
INLINE uint64_t goroutine_stack_top(uint64_t sp, uint64_t g)
{
    uint64_t bounds[2];

    if (bpf_probe_read_user(bounds, sizeof(bounds), (const void *)g))
        return 0;

    uint64_t size = bounds[1] - bounds[0];

    return sp - bounds[0] < size && size < STACK_MAX_BYTES && !(size & (size - 1)) ? bounds[1] : 0;
}

/* 0 where it is not known. */
__attribute__((noinline)) uint64_t stack_top(uint64_t sp, uint64_t entry_sp, uint64_t go_g)
{
    struct task_struct *task = current_task();
    uint64_t main_top = entry_sp + sizeof(struct frame_record);
    uint64_t thread_top = READ(task, ARCH_TASK_THREAD_POINTER);

    if (main_top - sp < STACK_MAX_BYTES)
        return main_top;

    uint64_t go_top = settings.expects_bursts ? goroutine_stack_top(sp, go_g) : 0;

    if (go_top)
        return go_top;
    return thread_top - sp < STACK_MAX_BYTES ? thread_top : 0;
}

/* An agent's waits and allocations get half of the budget and of the ring, so that they cannot cost
 * a tick its stack. */
INLINE bool yields_to_ticks(const struct draft *draft)
{
    return settings.yields_to_ticks ||
           (settings.samples_waits && draft->spill.sample.source == SOURCE_OFF_CPU);
}

INLINE bool copy_budget_take(struct draft *draft, uint64_t bytes)
{
    uint64_t now_ns = bpf_ktime_get_ns();
    uint64_t until_ns = draft->copy_budget_spent_until_ns;
    uint64_t min_bytes = settings.expects_bursts ? BURSTS_MIN_CHARGE_BYTES : COPY_MIN_CHARGE_BYTES;

    if (until_ns < now_ns)
        until_ns = now_ns;
    if (until_ns - now_ns > (settings.expects_bursts ? BURSTS_SAVED_NS : COPY_BURST_NS))
        return false;
    if (yields_to_ticks(draft) && until_ns - now_ns > COPY_BURST_NS / 2)
        return false;
    if (bytes < min_bytes)
        bytes = min_bytes;
    draft->copy_budget_spent_until_ns = until_ns + bytes * COPY_NS_PER_BYTE;
    return true;
}

/* Page by page, because a large frame may have pages that were never touched. */
INLINE void copy_pages(struct stack_copy *copy, uint64_t max_pages)
{
    uint64_t base = copy->start & -(uint64_t)ARCH_PAGE_BYTES;
    uint64_t skip = copy->start % ARCH_PAGE_BYTES;

    /* The verifier does not see that this ends with the page; a second one is always there. */
    copy->present_pages = !bpf_probe_read_user(copy->bytes + skip, ARCH_PAGE_BYTES - skip,
                                               (const void *)(base + skip));
#pragma clang loop unroll(disable)
    for (uint64_t page = 1; page < max_pages; page++) {
        uint64_t offset = page * ARCH_PAGE_BYTES;
        uint64_t from = base + offset;

        /* Without a branch, which would double the verifier's paths at each page. */
        from += copy->gap.bytes & (uint64_t)((int64_t)(copy->gap.start - 1 - from) >> 63);
        if (from >= copy->end)
            break;

        uint64_t failure = (uint64_t)bpf_probe_read_user(copy->bytes + offset, ARCH_PAGE_BYTES,
                                                         (const void *)from);

        OPAQUE(failure);
        copy->present_pages |= (~failure >> 63) << page;
    }
}

/* Up to a page, the copy is packed, and fails unless all of it can be read.
 */
INLINE bool copy_fill(struct stack_copy *copy, uint64_t start, uint64_t end, uint32_t reaches_top,
                      uint64_t room)
{
    uint64_t len = end - start;

    copy->start = start;
    copy->end = end;
    copy->reaches_top = reaches_top;
    copy->is_packed = room <= ARCH_PAGE_BYTES;
    if (room > ARCH_PAGE_BYTES) {
        copy_pages(copy, room / ARCH_PAGE_BYTES);
        return true;
    }
    copy->present_pages = 1;
    OPAQUE(len);
    return len <= room && !bpf_probe_read_user(copy->bytes, len, (const void *)start);
}

#define COPY_RECORD_BYTES(room) (sizeof(struct copy_record) + sizeof(struct stack_copy) + (room))

INLINE void copy_submit(struct copy_record *record, uint32_t reaches_top, bool reads_heap,
                        uint64_t room)
{
    /* Until the kernel has their tables, more such stacks may be cut short. And the heap that a
     * runtime's walk has yet to read does not wait for a drain. */
    bool is_urgent = KERNEL_UNWIND && (!reaches_top || reads_heap);

    if (settings.expects_bursts && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) % BURSTS_WAKE_BYTES <
                                       COPY_RECORD_BYTES(room) + sizeof(uint64_t))
        is_urgent = true;
    bpf_ringbuf_submit(record, ring_wake_flag(is_urgent));
}

/* The verifier needs a record's size as a constant, so there is one function for each size. */
#define COPY_SENDER(name, room)                                                                    \
    __attribute__((noinline)) int send_copy_##name(uint64_t start, uint64_t end,                   \
                                                   uint32_t reaches_top)                           \
    {                                                                                              \
        return send_copy_of_size(start, end, reaches_top, room);                                   \
    }

INLINE bool send_copy_of_size(uint64_t start, uint64_t end, uint32_t reaches_top, uint64_t room)
{
    struct draft *draft = array_at(&drafts, 0);
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!draft || !home)
        return false;

    struct copy_record *record = bpf_ringbuf_reserve(&ring, COPY_RECORD_BYTES(room), 0);

    if (!record)
        return false;

    struct stack_copy *copy = (struct stack_copy *)(record + 1);

    record->type = RECORD_COPY;
    record->unmap_count = draft->unmap_count;
    record->sample = draft->spill.sample;
    copy->state = home->state;
    runtime_save(home, &copy->walker);
    __builtin_memcpy(copy->sampled, home->sampled, sizeof(copy->sampled));
    copy->entry_sp = home->entry_sp;
    copy->gap = home->gap;
    copy->code = walk_read_code(home, home->state.registers.ip);
    if (!copy_fill(copy, start, end, reaches_top, room)) {
        bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
        return false;
    }
    copy_submit(record, reaches_top, runtime_walks_on(home), room);
    return true;
}

COPY_SENDER(tiny, COPY_TINY_BYTES)
COPY_SENDER(small, COPY_SMALL_BYTES)
COPY_SENDER(1, ARCH_PAGE_BYTES)
COPY_SENDER(2, 2 * ARCH_PAGE_BYTES)
COPY_SENDER(4, 4 * ARCH_PAGE_BYTES)
COPY_SENDER(8, 8 * ARCH_PAGE_BYTES)
COPY_SENDER(24, 24 * ARCH_PAGE_BYTES)
COPY_SENDER(64, 64 * ARCH_PAGE_BYTES)

_Static_assert(COPY_MAX_PAGES == 64, "the largest sender");

INLINE bool send_packed_copy(uint64_t start, uint64_t end)
{
    if (end - start <= COPY_TINY_BYTES)
        return send_copy_tiny(start, end, true);
    if (end - start <= COPY_SMALL_BYTES)
        return send_copy_small(start, end, true);
    return end - start <= ARCH_PAGE_BYTES && send_copy_1(start, end, true);
}

/* What a copy from `base` to `top` leaves out: the huge frame in `gap`, or else its middle. */
INLINE void choose_gap(struct stack_gap *gap, uint64_t base, uint64_t top, bool is_modest)
{
    uint64_t span = (top - base + ARCH_PAGE_BYTES - 1) & -(uint64_t)ARCH_PAGE_BYTES;
    uint64_t max_bytes = (is_modest ? COPY_MODEST_PAGES : COPY_MAX_PAGES) * ARCH_PAGE_BYTES;

    if (base < gap->start && gap->start + gap->bytes < top && span - gap->bytes <= max_bytes)
        return;
    gap->start = base + COPY_INNER_PAGES * ARCH_PAGE_BYTES;
    gap->bytes = is_modest || span <= max_bytes ? 0 : span - max_bytes;
}

/* Returns whether the sample is now userspace's to finish. */
__attribute__((noinline)) int send_copy(uint32_t phase)
{
    struct draft *draft = array_at(&drafts, 0);
    struct walk_home *home = array_at(&walk_homes, 0);
    uint64_t ring_used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);

    /* The last quarter of the ring is for chains: without those, samples are lost altogether. */
    if (!draft || !home || ring_used > settings.ring_bytes / 4 * 3)
        return false;
    if (yields_to_ticks(draft) && ring_used > settings.ring_bytes / 2)
        return false;

    uint64_t top =
        stack_top(home->state.registers.sp, home->entry_sp, home->sampled[ARCH_GO_G_REGISTER]);
    uint64_t start = home->state.registers.sp - ARCH_RED_ZONE_BYTES;
    uint64_t base = start & -(uint64_t)ARCH_PAGE_BYTES;
    bool is_modest = !top || ring_used > settings.ring_bytes / 8 * 5;
    uint64_t max_bytes = (is_modest ? COPY_MODEST_PAGES : COPY_MAX_PAGES) * ARCH_PAGE_BYTES;

    choose_gap(&home->gap, base, top, is_modest);

    uint64_t gap_bytes = home->gap.bytes;
    uint32_t reaches_top = top && top - base <= max_bytes && !gap_bytes;
    uint64_t end = reaches_top || gap_bytes ? top : base + max_bytes;
    uint64_t pages = (end - base - gap_bytes + ARCH_PAGE_BYTES - 1) / ARCH_PAGE_BYTES;

    if (!copy_budget_take(draft, end - start - gap_bytes) || !introduce_sample(phase))
        return false;
    if ((settings.expects_bursts || yields_to_ticks(draft)) && reaches_top &&
        send_packed_copy(start, end))
        return true;
    if (pages <= 2)
        return send_copy_2(start, end, reaches_top);
    if (pages <= 4)
        return send_copy_4(start, end, reaches_top);
    if (pages <= 8)
        return send_copy_8(start, end, reaches_top);
    return pages <= 24 ? send_copy_24(start, end, reaches_top)
                       : send_copy_64(start, end, reaches_top);
}
