#include "capture/bpf/walkers.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/u64_map.h"
#include "capture/bpf/walker_object.h"
#include "sampler.skel.h"

enum walker_state {
    WALKER_UNWANTED,
    WALKER_WANTED,
    WALKER_LOADED,
    WALKER_REFUSED
};

struct walker {
    enum walker_state state;
    uint16_t *processes_by_hint; /* RUNTIME_HINT_SLOTS counts, from its first process on */
    struct error *refusal;       /* the loader's, until it has been joined */
    const struct sampler *twin;  /* that it has been, or is being, loaded for too */
    struct error *twin_refusal;
};

struct walkers {
    struct walkers_config config;
    struct walker by_runtime[RUNTIME_COUNT];
    struct u64_map by_pid;  /* of struct walker, borrowed */
    struct u64_map waiting; /* of struct runtime_process, by PID */
    struct walker_maps maps;
    struct walker_maps next_maps; /* the loader's copy */
    const struct sampler *twin;   /* or NULL */
    struct walker *loading;       /* or NULL */
    pthread_t loader;
    VEC(char *) loader_log; /* held until it is joined: a sink serves only the loop's thread */
    int loaded_fd;
    struct event *loaded;
};

static uint32_t runtime_of(const struct walkers *walkers, const struct walker *walker)
{
    return (uint32_t)(walker - walkers->by_runtime);
}

static void count_in_hint(const struct walkers *walkers, struct walker *walker, uint32_t pid,
                          int change)
{
    volatile struct runtime_hints *hints = &walkers->config.sampler->bpf->bss->runtime_hints;
    uint32_t slot = pid % RUNTIME_HINT_SLOTS;
    uint16_t bit = (uint16_t)(1u << runtime_of(walkers, walker));

    if (!walker->processes_by_hint)
        walker->processes_by_hint = xcalloc(RUNTIME_HINT_SLOTS, sizeof(uint16_t));
    walker->processes_by_hint[slot] = (uint16_t)(walker->processes_by_hint[slot] + change);
    if (walker->processes_by_hint[slot])
        hints->by_pid[slot] |= bit;
    else
        hints->by_pid[slot] &= (uint16_t)~bit;
    hints->process_count = walkers->by_pid.len;
}

static struct error *give_to_kernel(struct walkers *walkers, const struct runtime_process *process)
{
    struct walker *walker = &walkers->by_runtime[process->runtime];

    if (walker->state == WALKER_REFUSED)
        return error_new("%s", walker->refusal->message);
    if (bpf_map_update_elem(walkers->maps.fds[WALKER_MAP_PROCESSES], &process->pid, process,
                            BPF_ANY)) {
        return errno == E2BIG ? error_new("the walkers already have %u processes",
                                          walkers->config.sampler->sizes.walker_processes)
                              : error_errno(errno, "cannot give its walker the process");
    }
    if (!u64_map_put(&walkers->by_pid, process->pid, walker))
        count_in_hint(walkers, walker, process->pid, +1);
    return NULL;
}

static void admit_waiting(struct walkers *walkers)
{
    AUTO_VEC VEC(uint32_t) ready = {0};
    bool has_warned = false;

    U64_MAP_FOR_EACH(slot, &walkers->waiting) {
        const struct runtime_process *process = slot->value;

        if (walkers->by_runtime[process->runtime].state != WALKER_WANTED)
            VEC_PUSH(&ready, process->pid);
    }
    VEC_FOR_EACH(pid, &ready) {
        AUTO_FREE struct runtime_process *process = u64_map_remove(&walkers->waiting, *pid);
        AUTO_ERROR struct error *error = give_to_kernel(walkers, process);

        if (error && !has_warned) {
            notice(walkers->config.notices, NOTICE_WARNING,
                   "the runtime of process %u gets only native frames: %s", *pid, error->message);
            has_warned = true;
        }
    }
    if (ready.len)
        walkers->config.on_added(walkers->config.context);
}

static void load(struct walkers *walkers, struct walker *walker)
{
    uint32_t runtime = runtime_of(walkers, walker);

    if (walker->state == WALKER_WANTED)
        walker->refusal = walker_object_load(walkers->config.sampler, runtime, &walkers->next_maps);
    if (walker->twin && !walker->refusal)
        walker->twin_refusal = walker_object_load(walker->twin, runtime, &walkers->next_maps);
}

static void note_outcome(struct walkers *walkers)
{
    struct walker *walker = TAKE(walkers->loading);

    walkers->maps = walkers->next_maps;
    walker->state = walker->refusal ? WALKER_REFUSED : WALKER_LOADED;

    AUTO_ERROR struct error *error = TAKE(walker->twin_refusal);

    if (error)
        notice(walkers->config.notices, NOTICE_WARNING,
               "a runtime's allocations get only native frames: %s", error->message);
}

static void hold_notice(void *context, enum notice_level level, const char *line)
{
    struct walkers *walkers = context;

    (void)level;
    VEC_PUSH(&walkers->loader_log, xstrdup(line));
}

static void *run_loader(void *context)
{
    struct walkers *walkers = context;
    struct notice_sink held = {hold_notice, walkers};

    sampler_log_thread_to(&held);
    load(walkers, walkers->loading);
    sampler_log_thread_to(NULL);
    eventfd_write(walkers->loaded_fd, 1);
    return NULL;
}

static void join_loader(struct walkers *walkers)
{
    eventfd_t count;

    if (!walkers->loading)
        return;
    pthread_join(walkers->loader, NULL);
    eventfd_read(walkers->loaded_fd, &count);
    VEC_FOR_EACH(line, &walkers->loader_log) {
        notice(walkers->config.notices, NOTICE_DEBUG, "%s", *line);
        free(*line);
    }
    VEC_FREE(&walkers->loader_log);
    note_outcome(walkers);
}

/* One at a time: each load holds the kernel's type information. */
static void load_wanted(struct walkers *walkers, bool may_block)
{
    for (size_t runtime = 0; runtime < RUNTIME_COUNT && !walkers->loading; runtime++) {
        struct walker *walker = &walkers->by_runtime[runtime];

        if (walker->state != WALKER_WANTED &&
            (walker->state != WALKER_LOADED || walker->twin == walkers->twin))
            continue;
        walker->twin = walkers->twin;
        walkers->loading = walker;
        if (may_block || !walkers->loaded ||
            pthread_create(&walkers->loader, NULL, run_loader, walkers)) {
            load(walkers, walkers->loading);
            note_outcome(walkers);
        }
    }
    admit_waiting(walkers);
}

static void on_loaded(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    join_loader(context);
    load_wanted(context, false);
}

struct walkers *walkers_new(const struct walkers_config *config)
{
    struct walkers *walkers = xcalloc(1, sizeof(*walkers));

    walkers->config = *config;
    walkers->loaded_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (walkers->loaded_fd >= 0)
        walkers->loaded =
            event_new(config->loop, walkers->loaded_fd, EV_READ | EV_PERSIST, on_loaded, walkers);
    if (walkers->loaded && event_add(walkers->loaded, NULL))
        event_free(TAKE(walkers->loaded));
    return walkers;
}

void walkers_free(struct walkers *walkers)
{
    if (!walkers)
        return;
    join_loader(walkers);
    walker_maps_close(&walkers->maps);
    for (size_t runtime = 0; runtime < RUNTIME_COUNT; runtime++) {
        error_free(walkers->by_runtime[runtime].refusal);
        free(walkers->by_runtime[runtime].processes_by_hint);
    }
    U64_MAP_FOR_EACH(slot, &walkers->waiting)
        free(slot->value);
    u64_map_free(&walkers->waiting);
    u64_map_free(&walkers->by_pid);
    if (walkers->loaded)
        event_free(walkers->loaded);
    fd_close(&walkers->loaded_fd);
    free(walkers);
}

void walkers_load(struct walkers *walkers, uint32_t runtime, bool may_block)
{
    if (walkers->by_runtime[runtime].state != WALKER_UNWANTED)
        return;
    walkers->by_runtime[runtime].state = WALKER_WANTED;
    load_wanted(walkers, may_block);
}

void walkers_add_twin(struct walkers *walkers, const struct sampler *twin, bool may_block)
{
    walkers->twin = twin;
    load_wanted(walkers, may_block);
}

struct error *walkers_add(struct walkers *walkers, const struct runtime_process *process)
{
    const struct walker *walker = &walkers->by_runtime[process->runtime];

    if (u64_map_get(&walkers->by_pid, process->pid) != walker)
        walkers_remove(walkers, process->pid);
    if (walker->state == WALKER_WANTED) {
        u64_map_put(&walkers->waiting, process->pid, xmemdup(process, sizeof(*process)));
        return NULL;
    }
    TRY(give_to_kernel(walkers, process));
    walkers->config.on_added(walkers->config.context);
    return NULL;
}

void walkers_remove(struct walkers *walkers, uint32_t pid)
{
    struct walker *walker = u64_map_remove(&walkers->by_pid, pid);

    free(u64_map_remove(&walkers->waiting, pid));
    if (!walker)
        return;
    count_in_hint(walkers, walker, pid, -1);
    bpf_map_delete_elem(walkers->maps.fds[WALKER_MAP_PROCESSES], &pid);
}

uint64_t walkers_map_bytes(const struct walkers *walkers)
{
    return walkers->maps.bytes;
}
