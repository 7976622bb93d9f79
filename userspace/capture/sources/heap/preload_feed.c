/* The feed from the sampler that runs inside a process: a command that we have given it, and any
 * process that was started with it. */
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"
#include "capture/sources/heap/heap_feed.h"
#include "capture/sources/heap/preload_copies.h"
#include "capture/sources/heap/preload_file.h"
#include "capture/sources/heap/preload_probes.h"
#include "capture/sources/heap/preload_watch.h"
#include "sampler.skel.h"

#define HOOK_THREADS 4096 /* the least recently seen one makes room */

_Static_assert(HEAP_HOOK_DEFAULT_RATE == HEAP_DEFAULT_RATE, "the library has a default of its own");

struct preload {
    const struct source_setup *setup;
    struct heap_source *heap;
    struct preload_watch watch;
    int own_fds[HEAP_HOOK_COUNT];
    struct preload_copies *copies; /* or NULL */
};

/* In a one-shot recording, the processes that are named have their allocators probed instead. */
static bool looks_for_copies(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;

    return config->heap.is_continuous ||
           !(target->pids.len || target->tids.len || target->follows_command);
}

static bool is_wanted(const struct capture_config *config)
{
    return config->heap.preloaded_path || looks_for_copies(config);
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    struct bpf_program *program = sampler->bpf->progs.on_heap_hook;

    (void)config;
    bpf_program__set_autoload(program, true);
    if (preload_probes_use_links())
        bpf_program__set_expected_attach_type(program,
                                              (enum bpf_attach_type)PRELOAD_LINK_ATTACH_TYPE);
    bpf_map__set_max_entries(sampler->bpf->maps.hook_threads, HOOK_THREADS);
    return NULL;
}

static struct error *get_program(void *context, int *program_fd, bool *uses_links)
{
    struct sampler *sampler;

    TRY(heap_source_sampler(((struct preload *)context)->heap, &sampler));

    const struct bpf_program *program = sampler->bpf->progs.on_heap_hook;

    *program_fd = bpf_program__fd(program);
    *uses_links = (int)bpf_program__expected_attach_type(program) == PRELOAD_LINK_ATTACH_TYPE;
    return NULL;
}

static struct error *attach_to_own(struct preload *preload, const char *path)
{
    AUTO_FD int fd = open(path, O_PATH | O_CLOEXEC);
    int program_fd;
    bool uses_links;

    if (fd < 0)
        return error_errno(errno, "%s", path);
    TRY(get_program(preload, &program_fd, &uses_links));

    int errnum = preload_probes_insert(fd, preload_file_find_hooks(preload_file_bytes()),
                                       program_fd, uses_links, preload->own_fds);

    if (errnum == EACCES || errnum == EPERM)
        return error_new("--heap: before Linux 6.6, setting a probe takes CAP_SYS_ADMIN");
    if (errnum == EOPNOTSUPP)
        return error_new("--heap: this kernel has no uprobes (it needs CONFIG_UPROBE_EVENTS)");
    return errnum ? error_errno(errnum, "--heap: cannot set a probe in %s", path) : NULL;
}

static struct error *open_preload(const struct source_setup *setup, struct heap_source *heap,
                                  void **state)
{
    struct preload *preload = *state = xcalloc(1, sizeof(*preload));

    *preload = (struct preload){setup, heap, {.notices = setup->notices}, .own_fds = {-1, -1, -1}};
    if (looks_for_copies(setup->config)) {
        preload->copies = preload_copies_new(setup, get_program, preload);
        return NULL;
    }
    return attach_to_own(preload, setup->config->heap.preloaded_path);
}

static void note_event(void *state, const struct process_event *event)
{
    struct preload *preload = state;

    if (preload->copies)
        preload_copies_note_event(preload->copies, event);
    else if (event->pid && bpf_capture_is_target(preload->setup->capture, event->pid))
        preload_watch_note_event(&preload->watch, event);
}

static void close_preload(void *state)
{
    struct preload *preload = state;

    if (preload->copies)
        preload_copies_free(preload->copies);
    for (int i = 0; i < HEAP_HOOK_COUNT; i++)
        fd_close(&preload->own_fds[i]);
    preload_watch_free(&preload->watch);
    free(preload);
}

const struct heap_feed_ops preload_feed = {
    .is_wanted = is_wanted,
    .configure = configure,
    .open = open_preload,
    .note_event = note_event,
    .close = close_preload,
};
