#include "capture/sources/heap/go_watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "capture/bpf/ring.h"
#include "capture/bpf/source.h"
#include "sampler.skel.h"

/* A bucket takes about 350 bytes. The copy of a killed process has only those that hold memory. */
#define RING_BYTES_FOR_EVERY_END (16 * MIB)
#define RING_BYTES_FOR_KILLS (2 * MIB)

#define ENDING_PROCESSES 1024

struct go_watch {
    struct sampler_bpf *bpf;
    struct bpf_capture *capture;
    struct ring *ring;
    struct go_listener listener;
    uint64_t copies_lost;
};

bool go_watch_copies_every_end(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;

    return !config->heap.is_continuous &&
           (target->follows_command || target->pids.len || target->tids.len);
}

void go_watch_configure(struct sampler *sampler, const struct capture_config *config,
                        bool is_wanted)
{
    struct sampler_bpf *bpf = sampler->bpf;
    bool is_every_end = go_watch_copies_every_end(config);

    bpf_program__set_autoload(bpf->progs.list_go_processes, is_wanted);
    bpf_program__set_autoload(bpf->progs.on_go_signal, is_wanted);
    bpf_map__set_autocreate(bpf->maps.go_works, is_wanted);
    bpf_map__set_autocreate(bpf->maps.go_places, is_wanted);
    bpf_map__set_autocreate(bpf->maps.go_ended, is_wanted);
    bpf_map__set_autocreate(bpf->maps.go_ring, is_wanted);
    bpf->rodata->go_copies_every_end = is_every_end;
    bpf_map__set_max_entries(bpf->maps.go_places, GO_MAX_PROCESSES);
    bpf_map__set_max_entries(bpf->maps.go_ended, ENDING_PROCESSES);
    bpf_map__set_max_entries(bpf->maps.go_ring,
                             is_every_end ? RING_BYTES_FOR_EVERY_END : RING_BYTES_FOR_KILLS);
}

static void pass_process(struct go_watch *watch, const struct go_process *process, bool has_ended)
{
    struct sample head = {.pid = process->pid, .cgroup = process->cgroup};
    struct captured_sample sample = {
        .head = &head,
        .cgroup_names = {(const uint8_t *)process->cgroup_names, process->cgroup_bytes},
    };

    memcpy(head.comm, process->comm, sizeof(head.comm));
    if (!bpf_capture_accepts(watch->capture, &sample))
        return;
    bpf_capture_sync(watch->capture);
    watch->listener.on_process(watch->listener.context, process, has_ended);
}

static void on_record(void *context, const void *data, size_t size)
{
    struct go_watch *watch = context;
    const struct go_record *record = data;

    if (record->type == GO_RECORD_PROCESS)
        pass_process(watch, data, true);
    else
        watch->listener.on_record(watch->listener.context, record, (struct span){data, size});
}

struct error *go_watch_open(const struct source_setup *setup, struct go_watch **out)
{
    struct sampler_bpf *bpf = setup->sampler->bpf;
    struct go_watch *watch = *out = xcalloc(1, sizeof(*watch));

    *watch = (struct go_watch){.bpf = bpf, .capture = setup->capture};
    TRY(ring_open(setup->loop, bpf->maps.go_ring, on_record, watch, &watch->ring));
    bpf->links.list_go_processes = bpf_program__attach(bpf->progs.list_go_processes);
    if (!bpf->links.list_go_processes)
        return error_errno(errno, "cannot attach the BPF program that lists Go processes");
    bpf->links.on_go_signal = bpf_program__attach(bpf->progs.on_go_signal);
    return bpf->links.on_go_signal ? NULL : error_errno(errno, "cannot attach to signal_deliver");
}

void go_watch_free(struct go_watch *watch)
{
    if (watch)
        ring_free(watch->ring);
    free(watch);
}

void go_watch_listen(struct go_watch *watch, const struct go_listener *listener)
{
    watch->listener = *listener;
}

struct error *go_watch_list(struct go_watch *watch)
{
    AUTO_FD int fd = bpf_iter_create(bpf_link__fd(watch->bpf->links.list_go_processes));
    struct go_process process;

    for (size_t len = 0; fd >= 0;) {
        ssize_t got = read(fd, (char *)&process + len, sizeof(process) - len);

        if (!got)
            return NULL;
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            break;
        len += (size_t)MAX(got, 0);
        if (len == sizeof(process)) {
            pass_process(watch, &process, false);
            len = 0;
        }
    }
    return error_errno(errno, "cannot list the Go processes");
}

void go_watch_sync(struct go_watch *watch)
{
    bpf_capture_sync(watch->capture);
}

uint64_t go_watch_drain(struct go_watch *watch)
{
    uint64_t before = watch->copies_lost;

    ring_consume(watch->ring, bpf_map__max_entries(watch->bpf->maps.go_ring));
    watch->copies_lost = watch->bpf->bss->control.go_copies_lost;
    return watch->copies_lost - before;
}

/* Where the map is full, the copy searches. */
void go_watch_set_place(struct go_watch *watch, uint64_t image, const struct go_place *place)
{
    int fd = bpf_map__fd(watch->bpf->maps.go_places);

    if (place)
        bpf_map_update_elem(fd, &image, place, BPF_ANY);
    else
        bpf_map_delete_elem(fd, &image);
}
