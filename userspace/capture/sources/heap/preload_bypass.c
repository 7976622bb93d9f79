#include "capture/sources/heap/preload_bypass.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "abi/heap_hooks.h"
#include "base/loop.h"
#include "helper/helpers.h"
#include "process/proc.h"

#define MAX_UNCHECKED 16384
#define MAX_NAMED 64
#define SLICE_NS (2 * NS_PER_MS)

struct check_request {
    uint64_t pid;
    uint64_t first_hook;
};

static bool has_mark(uint32_t pid, const struct code_region *region, uint64_t first_hook)
{
    uint64_t offset = first_hook + (uint64_t)HEAP_HOOK_COUNT * HEAP_HOOK_SLOT_BYTES;
    uint64_t address = region->start + offset - region->file_offset, distance, mark;

    return region->name && strstr(region->name, HEAP_LIBRARY_STEM) &&
           proc_read_memory(pid, address, &distance, sizeof(distance)) &&
           proc_read_memory(pid, address + distance, &mark, sizeof(mark)) &&
           mark == HEAP_BYPASS_MARK;
}

/* Replies with the program's path, or with nothing. */
static void check_errand(const struct errand_message *request, struct errand_message *reply)
{
    struct check_request check;
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    bool is_bypassed = false;

    memcpy(&check, request->data.items, sizeof(check));
    if (!proc_maps_read((uint32_t)check.pid, &maps))
        return;
    VEC_FOR_EACH(region, &maps.regions)
        is_bypassed |= has_mark((uint32_t)check.pid, region, check.first_hook);

    AUTO_FREE char *path = is_bypassed ? proc_executable((uint32_t)check.pid) : NULL;

    if (path)
        VEC_APPEND(&reply->data, (const uint8_t *)path, strlen(path));
}

static void check_process(struct preload_bypass *bypass, const struct source_setup *setup,
                          struct check_request request)
{
    struct errand errand = {check_errand, SPAN_OF(request), .done = NULL};
    struct errand_subjects subjects = {.first = request.pid};
    AUTO_MESSAGE struct errand_message reply = {0};

    if (helpers_run(setup->helpers, subjects, &errand, &reply) != ERRAND_DONE || !reply.data.len)
        return;

    AUTO_FREE char *path = xasprintf("%.*s", (int)reply.data.len, (const char *)reply.data.items);

    VEC_FOR_EACH(named, &bypass->named) {
        if (!strcmp(*named, path))
            return;
    }
    notice_masked(setup->notices, NOTICE_WARNING,
                  "the heap sampler sees no block of %s (PID %u), which has its allocator linked "
                  "in; use --heap -p PID",
                  path, (uint32_t)request.pid);
    VEC_PUSH(&bypass->named, TAKE(path));
}

void preload_bypass_add(struct preload_bypass *bypass, uint32_t pid, uint64_t first_hook)
{
    if (first_hook && bypass->unchecked.len < MAX_UNCHECKED)
        u64_map_put(&bypass->unchecked, pid, (void *)(uintptr_t)first_hook);
}

void preload_bypass_check(struct preload_bypass *bypass, const struct source_setup *setup)
{
    AUTO_VEC struct id_list done = {0};
    uint64_t end_ns = clock_ns(CLOCK_MONOTONIC) + SLICE_NS;

    U64_MAP_FOR_EACH(slot, &bypass->unchecked) {
        bool is_wanted =
            bypass->named.len < MAX_NAMED && !(kill((pid_t)slot->key, 0) && errno == ESRCH);

        if (is_wanted && clock_ns(CLOCK_MONOTONIC) >= end_ns)
            continue;
        if (is_wanted)
            check_process(bypass, setup, (struct check_request){slot->key, (uintptr_t)slot->value});
        VEC_PUSH(&done, (uint32_t)slot->key);
    }
    VEC_FOR_EACH(pid, &done)
        u64_map_remove(&bypass->unchecked, *pid);
}

void preload_bypass_free(struct preload_bypass *bypass)
{
    VEC_FOR_EACH(named, &bypass->named)
        free(*named);
    VEC_FREE(&bypass->named);
    u64_map_free(&bypass->unchecked);
}
