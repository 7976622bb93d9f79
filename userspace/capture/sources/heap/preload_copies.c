#include "capture/sources/heap/preload_copies.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/u64_map.h"
#include "capture/sources/heap/preload_bypass.h"
#include "capture/sources/heap/preload_file.h"
#include "capture/sources/heap/preload_probes.h"
#include "capture/target.h"
#include "helper/helpers.h"
#include "helper/parcel.h"
#include "process/mapped_file.h"
#include "process/proc.h"

#define MAX_COPIES 256
#define MAX_SEARCHES 1024
#define COPY_MAX_BYTES MIB
#define NAME_MAX_BYTES 256

#define SCAN_SLICE_NS (2 * NS_PER_MS)
#define SCAN_PAUSE_NS (2 * NS_PER_MS)
#define RESCAN_DELAY_NS (10 * NS_PER_SECOND)

/* Probes hold their file's mount, so those of a copy that nobody maps go after this long. */
#define SWEEP_PERIOD_NS (5 * NS_PER_SECOND)

#define CLOSE_DELAY_US 50000
#define CLOSING_SUBJECT UINT64_MAX

/* What a helper found in a process. The file comes along, in a parcel. */
struct finding {
    struct inode_id mapped; /* as the process's mappings show it */
    bool is_ambiguous;      /* another file may show the same */
    uint64_t device, number;
    uint64_t first_hook; /* 0 in a file that is not our library */
    char name[NAME_MAX_BYTES];
};

struct copy {
    struct preload_copies *owner;
    struct finding finding;
    int fds[HEAP_HOOK_COUNT];
    bool is_attaching;
    bool is_used;
};

struct search {
    struct preload_copies *owner;
    uint32_t pid;
};

struct preload_copies {
    const struct source_setup *setup;
    preload_program_function *get_program;
    void *context;

    VEC(struct copy *) all;
    struct u64_map by_pid;   /* the copy that each process maps */
    struct u64_map searches; /* by PID, those that are late */
    struct id_list unscanned;
    struct preload_bypass bypass;
    struct event *scan_timer;
    struct event *sweep_timer;
    bool has_warned_of_limit;
};

struct attach_request {
    uint64_t first_hook;
    bool uses_links;
};

static bool is_library(const struct code_region *region)
{
    return region->inode.number && region->name &&
           strstr(basename(region->name), HEAP_LIBRARY_STEM);
}

static void find_errand(const struct errand_message *request, struct errand_message *reply)
{
    struct file_origin origin = {0};
    AUTO_PROC_MAPS struct proc_maps maps = {0};

    memcpy(&origin.pid, request->data.items, sizeof(origin.pid));
    if (!proc_maps_read(origin.pid, &maps))
        return;
    VEC_FOR_EACH(region, &maps.regions) {
        struct stat status;
        AUTO_FD int fd = is_library(region) ? mapped_file_open(region, &origin, &status) : -1;

        if (fd < 0)
            continue;

        AUTO_BYTES struct bytes bytes = {0};
        AUTO_ERROR struct error *unread = fd_read_all(fd, COPY_MAX_BYTES, &bytes);
        struct finding finding = {
            .mapped = region->inode,
            .is_ambiguous = mapped_file_inode_is_ambiguous(fd),
            .device = status.st_dev,
            .number = status.st_ino,
            .first_hook = unread ? 0 : preload_file_find_hooks(bytes_span(&bytes)),
        };

        memccpy(finding.name, region->name, 0, sizeof(finding.name) - 1);
        VEC_APPEND(&reply->data, (const uint8_t *)&finding, sizeof(finding));
        errand_message_add_fd(reply, parcel_wrap(TAKE_FD(fd)));
        return;
    }
}

static void attach_errand(const struct errand_message *request, struct errand_message *reply)
{
    struct attach_request attach;
    AUTO_FD int file_fd = parcel_peek(request->fds[0]);
    int fds[HEAP_HOOK_COUNT];

    memcpy(&attach, request->data.items, sizeof(attach));

    int errnum =
        preload_probes_insert(file_fd, attach.first_hook, request->fds[1], attach.uses_links, fds);

    VEC_APPEND(&reply->data, (const uint8_t *)&errnum, sizeof(errnum));
    for (int i = 0; i < HEAP_HOOK_COUNT && fds[i] >= 0; i++)
        errand_message_add_fd(reply, fds[i]);
}

/* Whoever closes last removes the probes, so the helper lets the loop go first. */
static void close_errand(const struct errand_message *request, struct errand_message *reply)
{
    (void)request, (void)reply;
    usleep(CLOSE_DELAY_US);
}

static void ignore_reply(void *context, struct errand_message *reply)
{
    (void)context, (void)reply;
}

static void copy_free(struct copy *copy)
{
    struct helpers *helpers = copy->owner->setup->helpers;
    struct errand errand = {close_errand, .done = ignore_reply};
    AUTO_MESSAGE struct errand_message reply = {0};

    helpers_cancel(helpers, copy);
    for (int i = 0; i < HEAP_HOOK_COUNT && copy->fds[i] >= 0; i++)
        errand.fds[errand.fd_count++] = copy->fds[i];
    if (errand.fd_count)
        helpers_run(helpers, (struct errand_subjects){.first = CLOSING_SUBJECT}, &errand, &reply);
    for (int i = 0; i < HEAP_HOOK_COUNT; i++)
        fd_close(&copy->fds[i]);
    free(copy);
}

static void warn_of(const struct copy *copy, const char *cause)
{
    notice_masked(copy->owner->setup->notices, NOTICE_WARNING,
                  "processes that map %s get no heap profile: %s", copy->finding.name, cause);
}

static void on_attached(void *context, struct errand_message *reply)
{
    struct copy *copy = context;
    int errnum = EIO;

    copy->is_attaching = false;
    if (reply && reply->data.len == sizeof(errnum))
        memcpy(&errnum, reply->data.items, sizeof(errnum));
    for (size_t i = 0; !errnum && i < reply->fd_count && i < HEAP_HOOK_COUNT; i++)
        copy->fds[i] = TAKE_FD(reply->fds[i]);
    if (errnum == EACCES || errnum == EPERM)
        warn_of(copy, "before Linux 6.6, probing its hooks takes CAP_SYS_ADMIN");
    else if (errnum)
        warn_of(copy, strerror(errnum));
    else
        notice_masked(copy->owner->setup->notices, NOTICE_INFO,
                      "following the heaps of processes that map %s; blocks that they allocated "
                      "before now are not known",
                      copy->finding.name);
}

static void attach(struct copy *copy, uint32_t pid, int parcel_fd)
{
    struct preload_copies *copies = copy->owner;
    struct attach_request request = {.first_hook = copy->finding.first_hook};
    struct errand errand = {attach_errand, SPAN_OF(request), {parcel_fd}, 2, on_attached, copy};
    AUTO_MESSAGE struct errand_message reply = {0};
    AUTO_ERROR struct error *error =
        request.first_hook
            ? copies->get_program(copies->context, &errand.fds[1], &request.uses_links)
            : error_new("it is not this version's library; `cbpfprof preload` writes that");

    if (error) {
        warn_of(copy, error->message);
        return;
    }
    copy->is_attaching = true;

    enum errand_outcome outcome = helpers_run(
        copies->setup->helpers, (struct errand_subjects){.first = pid}, &errand, &reply);

    if (outcome != ERRAND_LATE)
        on_attached(copy, outcome == ERRAND_DONE ? &reply : NULL);
}

static void use(struct copy *copy, uint32_t pid)
{
    struct preload_copies *copies = copy->owner;

    copy->is_used = true;
    u64_map_put(&copies->by_pid, pid, copy);
    if (!evtimer_pending(copies->sweep_timer, NULL))
        loop_arm(copies->sweep_timer, SWEEP_PERIOD_NS);
}

static void take_finding(struct preload_copies *copies, uint32_t pid,
                         const struct errand_message *reply)
{
    struct finding finding;

    if (!reply || reply->data.len != sizeof(finding) || reply->fd_count != 1)
        return;
    memcpy(&finding, reply->data.items, sizeof(finding));
    /* No event has told of an older process's mappings, and it may flood its memory and die. */
    bpf_capture_prepare(copies->setup->capture, pid);
    preload_bypass_add(&copies->bypass, pid, finding.first_hook);
    VEC_FOR_EACH(known, &copies->all) {
        if ((*known)->finding.device == finding.device &&
            (*known)->finding.number == finding.number) {
            use(*known, pid);
            return;
        }
    }
    if (copies->all.len == MAX_COPIES) {
        if (!copies->has_warned_of_limit)
            notice(copies->setup->notices, NOTICE_WARNING,
                   "processes map more than %d copies of the heap sampler; those of PID %u and of "
                   "any further one get no heap profile",
                   MAX_COPIES, pid);
        copies->has_warned_of_limit = true;
        return;
    }

    struct copy *copy = xcalloc(1, sizeof(*copy));

    *copy = (struct copy){copies, finding, .fds = {-1, -1, -1}};
    VEC_PUSH(&copies->all, copy);
    use(copy, pid);
    attach(copy, pid, reply->fds[0]);
}

static void on_found(void *context, struct errand_message *reply)
{
    AUTO_FREE struct search *search = context;

    u64_map_remove(&search->owner->searches, search->pid);
    take_finding(search->owner, search->pid, reply);
}

/* Returns false where it could not look. */
static bool look_in(struct preload_copies *copies, uint32_t pid)
{
    if (!bpf_capture_may_sample(copies->setup->capture, pid))
        return true;
    if (u64_map_get(&copies->searches, pid) || copies->searches.len == MAX_SEARCHES)
        return false;

    AUTO_FREE struct search *search = xcalloc(1, sizeof(*search));
    struct errand errand = {find_errand, SPAN_OF(pid), .done = on_found, .context = search};
    AUTO_MESSAGE struct errand_message reply = {0};

    *search = (struct search){copies, pid};

    enum errand_outcome outcome = helpers_run(
        copies->setup->helpers, (struct errand_subjects){.first = pid}, &errand, &reply);

    if (outcome == ERRAND_LATE)
        u64_map_put(&copies->searches, pid, TAKE(search));
    if (outcome == ERRAND_DONE)
        take_finding(copies, pid, &reply);
    return outcome != ERRAND_FAILED;
}

static void on_scan(evutil_socket_t fd, short what, void *context)
{
    struct preload_copies *copies = context;
    struct id_list *pids = &copies->unscanned;
    uint64_t end_ns = clock_ns(CLOCK_MONOTONIC) + SCAN_SLICE_NS;

    (void)fd, (void)what;
    if (!pids->len)
        bpf_capture_list_targets(copies->setup->capture, pids);
    if (!pids->len)
        target_list_running(&copies->setup->config->target, pids);
    while (pids->len && clock_ns(CLOCK_MONOTONIC) < end_ns)
        look_in(copies, pids->items[--pids->len]);
    if (pids->len)
        loop_arm(copies->scan_timer, SCAN_PAUSE_NS);
}

static void scan_later(struct preload_copies *copies)
{
    if (!evtimer_pending(copies->scan_timer, NULL))
        loop_arm(copies->scan_timer, RESCAN_DELAY_NS);
}

static void on_sweep(evutil_socket_t fd, short what, void *context)
{
    struct preload_copies *copies = context;
    AUTO_VEC struct id_list ended = {0};
    size_t kept = 0;

    (void)fd, (void)what;
    preload_bypass_check(&copies->bypass, copies->setup);
    /* A child that outlives its parent must be known before the parent is forgotten. */
    bpf_capture_sync(copies->setup->capture);
    U64_MAP_FOR_EACH(slot, &copies->by_pid) {
        ((struct copy *)slot->value)->is_used = true;
        if (kill((pid_t)slot->key, 0) && errno == ESRCH)
            VEC_PUSH(&ended, (uint32_t)slot->key);
    }
    VEC_FOR_EACH(pid, &ended)
        u64_map_remove(&copies->by_pid, *pid);
    VEC_FOR_EACH(copy, &copies->all) {
        if ((*copy)->is_used || (*copy)->is_attaching) {
            (*copy)->is_used = false;
            copies->all.items[kept++] = *copy;
        } else {
            copy_free(*copy);
        }
    }
    copies->all.len = kept;
    if (kept)
        loop_arm(copies->sweep_timer, SWEEP_PERIOD_NS);
}

struct preload_copies *preload_copies_new(const struct source_setup *setup,
                                          preload_program_function *get_program, void *context)
{
    struct preload_copies *copies = xcalloc(1, sizeof(*copies));

    *copies = (struct preload_copies){setup, get_program, .context = context};
    copies->scan_timer = evtimer_new(setup->loop, on_scan, copies);
    copies->sweep_timer = evtimer_new(setup->loop, on_sweep, copies);
    loop_arm(copies->scan_timer, 0);
    return copies;
}

void preload_copies_free(struct preload_copies *copies)
{
    U64_MAP_FOR_EACH(slot, &copies->searches) {
        helpers_cancel(copies->setup->helpers, slot->value);
        free(slot->value);
    }
    VEC_FOR_EACH(copy, &copies->all)
        copy_free(*copy);
    VEC_FREE(&copies->all);
    VEC_FREE(&copies->unscanned);
    preload_bypass_free(&copies->bypass);
    u64_map_free(&copies->by_pid);
    u64_map_free(&copies->searches);
    loop_release_event(&copies->scan_timer);
    loop_release_event(&copies->sweep_timer);
    free(copies);
}

static void note_mapping(struct preload_copies *copies, uint32_t pid, const struct inode_id *inode)
{
    const struct capture_target *target = &copies->setup->config->target;

    if (!bpf_capture_is_target(copies->setup->capture, pid) && !target_has_process(target, pid)) {
        /* A process may take its name, or enter its cgroup, soon after its start. */
        if (target->comm_regex || target->cgroup_path || target->container_id)
            scan_later(copies);
        return;
    }
    VEC_FOR_EACH(copy, &copies->all) {
        const struct finding *known = &(*copy)->finding;

        if (!known->is_ambiguous && known->mapped.device == inode->device &&
            known->mapped.number == inode->number && (*copy)->fds[0] >= 0) {
            preload_bypass_add(&copies->bypass, pid, known->first_hook);
            use(*copy, pid);
            return;
        }
    }
    if (!look_in(copies, pid))
        scan_later(copies);
}

void preload_copies_note_event(struct preload_copies *copies, const struct process_event *event)
{
    if (event->type == PROCESS_EVENTS_LOST)
        scan_later(copies);
    if (event->type == PROCESS_MAP && is_library(&event->region))
        note_mapping(copies, event->pid, &event->region.inode);
    if (event->type == PROCESS_EXEC || event->type == PROCESS_FORK)
        u64_map_remove(&copies->by_pid, event->pid);

    struct copy *inherited =
        event->type == PROCESS_FORK ? u64_map_get(&copies->by_pid, event->parent_pid) : NULL;

    if (inherited)
        use(inherited, event->pid);
}
