#include "capture/sources/heap/preload_watch.h"

#include <stdlib.h>
#include <string.h>

#include "abi/heap_hooks.h"
#include "base/memory.h"

struct start {
    char *program; /* NULL until it is mapped */
    bool has_loader;
    bool is_privileged; /* set-user-ID, or started by such a process: its allocator is probed */
};

static void forget(struct preload_watch *watch, uint32_t pid)
{
    AUTO_FREE struct start *start = u64_map_remove(&watch->starts, pid);

    if (start)
        free(start->program);
}

static void begin(struct preload_watch *watch, uint32_t pid, bool is_privileged)
{
    struct start *start = xcalloc(1, sizeof(*start));

    start->is_privileged = is_privileged;
    forget(watch, pid);
    u64_map_put(&watch->starts, pid, start);
}

static void warn_of(struct preload_watch *watch, uint32_t pid, const struct start *start)
{
    if (watch->has_warned || !start->has_loader || start->is_privileged)
        return;
    watch->has_warned = true;
    notice_masked(watch->notices, NOTICE_WARNING,
                  "--heap misses the allocations of %s (PID %u): what started it has taken our "
                  "sampler from the front of LD_PRELOAD. Set LD_PRELOAD for cbpfprof itself, or "
                  "use --heap -p PID",
                  start->program, pid);
}

static void note_mapping(struct preload_watch *watch, uint32_t pid, struct start *start,
                         const char *path)
{
    const char *name = basename(path);

    if (!start->program)
        start->program = xstrdup(path);
    else if (strstr(name, HEAP_LIBRARY_STEM))
        forget(watch, pid);
    else if (!start->has_loader) /* musl's is its C library */
        start->has_loader = text_starts_with(name, "ld-") || !strcmp(name, "libc.so");
    else if (text_starts_with(name, "libc.so") || text_starts_with(name, "libc-") ||
             strstr(name, "malloc"))
        warn_of(watch, pid, start);
}

void preload_watch_note_event(struct preload_watch *watch, const struct process_event *event)
{
    uint32_t pid = event->pid;
    struct start *start = u64_map_get(&watch->starts, pid);

    if (event->type == PROCESS_FORK) {
        const struct start *parent = u64_map_get(&watch->starts, event->parent_pid);

        forget(watch, pid);
        if (parent && parent->is_privileged)
            begin(watch, pid, true);
    } else if (event->type == PROCESS_EXEC) {
        begin(watch, pid, start && start->is_privileged);
    } else if (start && event->type == PROCESS_MAP && event->region.inode.number) {
        note_mapping(watch, pid, start, event->region.name);
    } else if (start && event->type == PROCESS_LEADER_EXIT) {
        /* An exec that gives privileges is reported as an exit before the first mapping. */
        warn_of(watch, pid, start);
        if (start->program)
            forget(watch, pid);
        else
            start->is_privileged = true;
    }
}

void preload_watch_free(struct preload_watch *watch)
{
    U64_MAP_FOR_EACH(slot, &watch->starts) {
        free(((struct start *)slot->value)->program);
        free(slot->value);
    }
    u64_map_free(&watch->starts);
}
