/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Follows calls of allocators by breakpoints at their entries and exits, which
 * symbolize/alloc/call_points.h chooses. No return address is ever replaced.
 *
 * Each thread has one outermost call. Its entry draws the lot, and its exit is the one that has the
 * entry's stack pointer. Calls below it are the allocator's own, and count for nothing. */
#pragma once

#include "abi/heap_probes.h"
#include "sampler/heap.h"

#define USER_MAP_FIXED 0x10
#define USER_MAP_ANONYMOUS 0x20
#define USER_MAP_FAILED (~0ULL)

/* A call that is further down is on another stack. */
#define ALLOC_MAX_STACK_BYTES (256 << 10)

struct alloc_thread {
    uint64_t call; /* an alloc_call; API_NONE between calls */
    uint64_t image;
    uint64_t sp; /* at the function's start */
    uint64_t return_address;
    const struct alloc_point *point;
    uint64_t pointer;
    uint64_t size;
    uint64_t old_size; /* of mremap */
    uint64_t weight;
    uint64_t result;
    uint64_t holds_block;
    struct heap_block block;         /* that realloc was given */
    struct arch_registers registers; /* at the start of a call that is sampled */
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, struct alloc_point_key);
    __type(value, struct alloc_point);
} alloc_points SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct alloc_thread));
} alloc_threads SEC(".maps");

/* It stays zeroed: a new thread's entry is too large for the BPF stack. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct alloc_thread));
} alloc_blank SEC(".maps");

SHARED_ARRAY(alloc_counts, struct alloc_counts);
WALKER_PROGRAMS(on_alloc_probe_walkers);

/* One event has all the breakpoints, and a program gets no cookie for each. While a uprobe's
 * handler runs, the kernel keeps its definition where bpf_get_func_ip looks too. */
INLINE const struct alloc_point *alloc_current_point(void)
{
    struct uprobe_dispatch_data *hit =
        (struct uprobe_dispatch_data *)BPF_CORE_READ(current_task(), utask, vaddr);
    struct trace_uprobe *definition = BPF_CORE_READ(hit, tu);
    struct alloc_point_key key = {.offset = BPF_CORE_READ(definition, offset)};
    const char *path = BPF_CORE_READ(definition, filename);

    bpf_probe_read_kernel_str(key.file, sizeof(key.file), path + ALLOC_PATH_START_BYTES);
    return bpf_map_lookup_elem(&alloc_points, &key);
}

INLINE uint64_t alloc_register(const struct arch_registers *registers, uint32_t number)
{
    uint64_t value = 0;

    if (number != ALLOC_NO_REGISTER)
        bpf_probe_read_kernel(&value, sizeof(value),
                              (const char *)registers + arch_register_offset(number));
    return value;
}

INLINE uint64_t alloc_user_word(uint64_t address)
{
    uint64_t word;

    bpf_probe_read_user(&word, sizeof(word), (const void *)address);
    return word;
}

INLINE struct alloc_thread *alloc_current_thread(void)
{
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();

    return bpf_map_lookup_elem(&alloc_threads, &tid);
}

/* The kind of the call that is under way above `sp`, or API_NONE. The probes of longjmp and of the
 * unwinder end a call that will not return. Where those are not known, its return address is soon
 * written over. */
__attribute__((noinline)) uint64_t alloc_outer_call(uint64_t sp)
{
    const struct alloc_thread *thread = alloc_current_thread();

    if (!thread || !thread->call || thread->sp - sp - 1 >= ALLOC_MAX_STACK_BYTES ||
        thread->image != heap_current_image())
        return API_NONE;
    if (ARCH_CALL_PUSHES_BYTES && alloc_user_word(thread->sp) != thread->return_address)
        return API_NONE;
    return thread->call;
}

/* Ends the thread's call without a result. What it was given is as before if `has_failed`. */
__attribute__((noinline)) int alloc_abandon_call(uint64_t has_failed)
{
    struct alloc_thread *thread = alloc_current_thread();

    if (!thread || !thread->call)
        return 0;
    if (has_failed && thread->image == heap_current_image()) {
        if (thread->holds_block)
            heap_put_back(thread->pointer, &thread->block);
        if (thread->call == API_REMAP)
            heap_record_range(HEAP_RANGE_PLACE, thread->pointer, thread->old_size, 0);
    }
    thread->call = API_NONE;
    return 0;
}

/* A function that jumps to another hands its call on. Any other call that is still open has
 * returned unseen. */
INLINE void alloc_replace_call(struct alloc_thread *thread, const struct alloc_point *point,
                               uint64_t sp, uint64_t return_address)
{
    struct alloc_counts *counts = array_at(&alloc_counts, bpf_get_smp_processor_id());
    bool is_handed_on =
        thread->sp == sp && thread->return_address == return_address && thread->point != point;

    if (counts && !is_handed_on && thread->weight != HEAP_NOT_SAMPLED &&
        thread->image == heap_current_image())
        __sync_fetch_and_add(&counts->unseen_returns, 1);
    alloc_abandon_call(is_handed_on);
}

INLINE struct alloc_thread *alloc_need_thread(void)
{
    struct alloc_thread *thread = alloc_current_thread();
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
    const void *blank = thread ? 0 : array_at(&alloc_blank, 0);

    if (!blank)
        return thread;
    bpf_map_update_elem(&alloc_threads, &tid, blank, BPF_ANY);
    return alloc_current_thread();
}

/* Memory is given up before the call, since another thread may get it at once. Returns whether the
 * call has to be followed to its end. */
static __attribute__((noinline)) bool alloc_release(const struct arch_registers *registers,
                                                    const struct alloc_entry *entry)
{
    uint64_t pointer = alloc_register(registers, entry->pointer);

    if (entry->call == API_FREE && pointer)
        heap_record_free(pointer);
    if (entry->call == API_JUMP_OUT || entry->call == API_THROW)
        alloc_abandon_call(true);
    if (entry->call != API_MAP && entry->call != API_UNMAP)
        return entry->has_exits;

    uint64_t flags = alloc_register(registers, arch_argument_register(3));

    if ((entry->call == API_UNMAP || flags & USER_MAP_FIXED) &&
        !(pointer & (settings.page_bytes - 1)))
        heap_record_range(HEAP_RANGE_UNMAP, pointer, alloc_register(registers, entry->size), 0);
    /* A reservation that cannot be touched is no memory. */
    return entry->call == API_MAP && flags & USER_MAP_ANONYMOUS &&
           (uint32_t)alloc_register(registers, arch_argument_register(2));
}

/* A product that overflows is refused by the allocator, so its size does not matter but for 0. */
INLINE uint64_t alloc_size(const struct arch_registers *registers, const struct alloc_entry *entry)
{
    uint64_t size = alloc_register(registers, entry->size);

    if (entry->count == ALLOC_NO_REGISTER)
        return size;

    uint64_t count = alloc_register(registers, entry->count);

    return size && count && !(size * count) ? ~0ULL : size * count;
}

static __attribute__((noinline)) int alloc_begin_call(const struct arch_registers *registers,
                                                      const struct alloc_point *point)
{
    const struct alloc_entry *entry = &point->entry;
    uint64_t sp = arch_sp(registers) + entry->depth;
    uint64_t pointer = alloc_register(registers, entry->pointer);
    struct alloc_thread *thread = alloc_need_thread();

    if (!thread)
        return 0;

    uint64_t outer = thread->call ? alloc_outer_call(sp) : API_NONE;

    /* A free has no block of its own that an allocation inside it could repeat. */
    if (outer && (outer != API_FREE || entry->call > API_REALLOCATE)) {
        if (entry->call == API_REALLOCATE)
            heap_record_free(pointer);
        return 0;
    }

    uint64_t return_address = ARCH_CALL_PUSHES_BYTES
                                  ? alloc_user_word(sp)
                                  : arch_link(registers) & ~settings.signature_bits;

    if (thread->call)
        alloc_replace_call(thread, point, sp, return_address);
    thread->call = entry->call;
    thread->image = heap_current_image();
    thread->sp = sp;
    thread->return_address = return_address;
    thread->point = point;
    thread->pointer = pointer;
    thread->size = alloc_size(registers, entry);
    thread->weight = HEAP_NOT_SAMPLED;
    thread->holds_block = entry->call == API_REALLOCATE && heap_take_block(pointer, &thread->block);
    if (entry->call == API_REMAP) {
        thread->old_size = alloc_register(registers, arch_argument_register(1));
        heap_record_range(HEAP_RANGE_LIFT, pointer, thread->old_size, 0);
    } else if (entry->call != API_FREE) {
        thread->weight = entry->call == API_MAP ? thread->size : heap_draw(thread->size);
    }
    if (thread->weight != HEAP_NOT_SAMPLED) {
        bpf_probe_read_kernel(&thread->registers, sizeof(thread->registers), registers);
        arch_move_to(&thread->registers, arch_ip(registers) - entry->skipped_bytes, sp);
    }
    return 0;
}

/* Returns whether the exit ends the thread's call with a sampled allocation, at thread->result. */
static __attribute__((noinline)) bool alloc_end_call(const struct arch_registers *registers,
                                                     const struct alloc_exit *exit,
                                                     struct alloc_thread *thread)
{
    uint64_t call = thread->call;

    if (!call || thread->sp != arch_sp(registers) + exit->depth ||
        (exit->result == ALLOC_NO_REGISTER && call != API_FREE) ||
        (exit->kind == ALLOC_EXIT_EARLY && call == API_ALLOCATE_INTO))
        return false;
    if (thread->weight == HEAP_NOT_SAMPLED && !thread->holds_block && call != API_REMAP) {
        thread->call = API_NONE;
        return false;
    }

    uint64_t result = alloc_register(registers, exit->result) + (uint64_t)(int64_t)exit->addend;

    if (call == API_ALLOCATE_INTO)
        result = (uint32_t)result ? 0 : alloc_user_word(thread->pointer);
    if (!result || result == USER_MAP_FAILED) {
        /* realloc to a size of 0 frees, and gives NULL too. */
        alloc_abandon_call(thread->size || call == API_REMAP);
        return false;
    }
    if (call == API_REMAP)
        heap_record_range(HEAP_RANGE_PLACE, result, thread->size, 0);
    thread->result = result;
    if (thread->weight == HEAP_NOT_SAMPLED)
        thread->call = API_NONE;
    return thread->weight != HEAP_NOT_SAMPLED;
}

SEC("?kprobe")
int on_alloc_probe(const struct arch_registers *registers)
{
    const struct alloc_point *point = alloc_current_point();
    struct alloc_counts *counts = array_at(&alloc_counts, bpf_get_smp_processor_id());

    if (!point || !counts)
        return 0;

    const struct alloc_exit *exit = &point->exits[0];

    if (point->condition != ALLOC_NO_CONDITION && arch_condition_holds(registers, point->condition))
        exit = &point->exits[1];
    if (exit->kind)
        divert(registers, &on_alloc_probe_walkers, SOURCE_HEAP);
    counts->hits++;
    if (point->entry.call && alloc_release(registers, &point->entry))
        alloc_begin_call(registers, point);

    struct alloc_thread *thread = exit->kind ? alloc_current_thread() : 0;

    if (!thread || !alloc_end_call(registers, exit, thread))
        return 0;

    uint64_t site = heap_count_alloc((void *)registers, &thread->registers, 1 | HEAP_AT_EDGE,
                                     thread->size, thread->weight);

    if (thread->call == API_MAP)
        heap_record_range(HEAP_RANGE_MAP, thread->result, thread->size, site);
    else
        heap_hold_block(thread->result, site, thread->size, thread->weight);
    thread->call = API_NONE;
    return 0; /* perf writes no sample of its own */
}
