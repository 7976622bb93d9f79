#include "runtime/jit/jit_process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/jit/jit_errands.h"

#define MARKER_MAX_BYTES (64 * KIB)
#define MAX_SOURCES 6

/* When a recording's files are read: later than all its times. */
#define AFTER_RECORDING_NS (UINT64_MAX / 2)

/* A process's start is known to a clock tick, and so is a file's time. */
#define STALE_SLACK_NS (20 * NS_PER_MS)

struct source {
    struct code_file file;
    uint64_t until_ns;              /* of a parent's file, the time of the fork */
    struct process_identity writer; /* of a perf map */
    struct code_region marker;      /* of a jitdump; it owns its name */
    bool is_unsought;               /* a helper was late with the search for that */
};

struct jit_process {
    struct code_files *shared;
    struct jit_identity self;
    bool is_identified; /* otherwise a helper was late, and `self` is a guess without a folder */
    uint32_t parent_pid;
    bool had_ended;
    uint64_t forked_ns; /* or 0 */
    VEC(struct source) sources;
};

/* The PID in ".../jit-PID.dump" or ".../jit-TID-PID.dump", or 0. */
static uint32_t marker_pid(const struct code_region *region)
{
    const char *name = strrchr(region->name, '/');
    char *end;

    if (!region->inode.number || !name || !text_starts_with(name, "/jit-"))
        return 0;

    uint32_t pid = (uint32_t)strtoul(strrchr(name, '-') + 1, &end, 10);

    return strcmp(end, ".dump") ? 0 : pid;
}

/* Under any other name, the header has to tell. */
bool jit_process_is_marker(const struct mapping *mapping)
{
    const struct code_region *region = &mapping->region;
    bool is_no_library = mapping->opened_for && (!mapping->file || mapping->file->is_missing);

    return marker_pid(region) ||
           (region->inode.number && is_no_library && !region->file_offset && !region->is_shared &&
            region->end - region->start <= MARKER_MAX_BYTES);
}

static void read_whole(struct code_file *file)
{
    do
        code_file_poll(file, AFTER_RECORDING_NS);
    while (file->is_behind);
}

static void add_perf_map(struct jit_process *jit, const struct process_identity *writer,
                         uint64_t until_ns)
{
    struct code_file file = {
        .format = &perf_map_format,
        .shared = jit->shared,
        .label = xasprintf("/tmp/perf-%u.map of process %u", writer->own_pid, writer->pid),
        .fd = -1,
        .reader_pid = jit->self.identity.pid,
    };

    VEC_PUSH(&jit->sources, {.file = file, .until_ns = until_ns, .writer = *writer});
}

static void add_recorded_perf_map(struct jit_process *jit, uint32_t pid, uint64_t born_ns,
                                  uint64_t until_ns)
{
    const struct recording *recording = jit->shared->recording;

    if (!recording->open_perf_map)
        return;
    add_perf_map(jit, &(struct process_identity){.pid = pid, .own_pid = pid}, until_ns);

    struct code_file *file = &jit->sources.items[jit->sources.len - 1].file;

    file->fd = recording->open_perf_map(recording->context, pid, born_ns);
    read_whole(file);
}

static void open_jitdump(const struct jit_process *jit, struct source *source)
{
    struct code_file *file = &source->file;
    const struct recording *recording = jit->shared->recording;
    struct file_origin origin = {.pid = file->reader_pid, .parent_pid = jit->parent_pid};
    struct found_code_file found = {.fd = -1};

    if (!recording) {
        source->is_unsought =
            !jit_errand_find_dump(jit->shared->helpers, &source->marker, &origin, &found);
        file->fd = found.fd;
        file->is_remote = found.is_remote;
        file->clock_offset_ns = found.clock_offset_ns;
    } else if (recording->open_jitdump) {
        file->fd = recording->open_jitdump(recording->context, &source->marker);
        file->has_other_clock = !recording->has_monotonic_clock;
        read_whole(file);
    }
    if (file->fd < 0 && !source->is_unsought)
        code_file_warn(file, "gone before it could be opened");
}

void jit_process_note_region(struct jit_process *jit, const struct process *process,
                             const struct mapping *mapping)
{
    const struct code_region *region = &mapping->region;
    uint32_t writer_pid = marker_pid(region);

    if (!jit_process_is_marker(mapping) || jit->sources.len >= MAX_SOURCES)
        return;
    VEC_FOR_EACH(source, &jit->sources) {
        if (source->marker.inode.number == region->inode.number &&
            source->marker.inode.device == region->inode.device)
            return;
    }

    bool is_inherited = jit->forked_ns && (writer_pid ? writer_pid != jit->self.identity.own_pid
                                                      : mapping->mapped_ns < jit->forked_ns);
    struct code_file file = {
        .format = &jitdump_format,
        .shared = jit->shared,
        .label = xasprintf("%s of process %u", region->name, process->pid),
        .fd = -1,
        .reader_pid = process->pid,
        .has_warned = !writer_pid, /* it need not be a jitdump at all */
    };
    struct source source = {file, is_inherited ? jit->forked_ns : UINT64_MAX, .marker = *region};

    source.marker.name = xstrdup(region->name);
    open_jitdump(jit, &source);
    VEC_PUSH(&jit->sources, source);
}

static void add_live_perf_maps(struct jit_process *jit)
{
    struct helpers *helpers = jit->shared->helpers;
    struct process_identity guess = jit->self.identity;
    struct process_identity parent;

    jit->is_identified = jit_errand_identify(helpers, jit->had_ended ? 0 : guess.pid, &jit->self);
    if (!jit->is_identified)
        return;

    bool knows_parent = (jit->forked_ns || !jit->self.is_alive) &&
                        jit_errand_read_identity(helpers, jit->parent_pid, &parent);

    /* A process that has ended may have left a map in our own /tmp, under the PID that we know. */
    if (!jit->self.is_alive) {
        guess.user = knows_parent ? parent.user : guess.user;
        jit->self.identity = guess;
    }
    add_perf_map(jit, &jit->self.identity, UINT64_MAX);
    if (jit->forked_ns && knows_parent)
        add_perf_map(jit, &parent, jit->forked_ns);
}

static void add_recorded_perf_maps(struct jit_process *jit, const struct process *process)
{
    add_recorded_perf_map(jit, process->pid, process->born_ns, UINT64_MAX);
    if (jit->forked_ns)
        add_recorded_perf_map(jit, process->parent_pid, 0, jit->forked_ns);
}

struct jit_process *jit_process_new(struct code_files *shared, const struct process *process,
                                    uint64_t now_ns)
{
    struct jit_process *jit = xcalloc(1, sizeof(*jit));

    jit->shared = shared;
    jit->forked_ns = process->is_fork ? process->born_ns : 0;
    jit->parent_pid = process->parent_pid;
    jit->had_ended = process->ended_ns != UINT64_MAX;
    jit->self = (struct jit_identity){
        .identity = {process->pid, process->pid, geteuid(),
                     .started_unix_ns = clock_ns(CLOCK_REALTIME) - (now_ns - process->born_ns)},
        .tmp_fd = -1,
    };
    if (shared->recording)
        add_recorded_perf_maps(jit, process);
    else
        add_live_perf_maps(jit);
    RANGE_SET_FOR_EACH(range, &process->space.current)
        jit_process_note_region(jit, process, range->mapping);
    return jit;
}

void jit_process_free(struct jit_process *jit)
{
    if (!jit)
        return;
    VEC_FOR_EACH(source, &jit->sources) {
        code_file_free(&source->file);
        free((char *)source->marker.name);
    }
    VEC_FREE(&jit->sources);
    fd_close(&jit->self.tmp_fd);
    free(jit);
}

static bool is_rightful_owner(struct helpers *helpers, struct process_identity *writer, uid_t owner)
{
    struct process_identity now;

    if (!owner || owner == writer->user)
        return true;
    /* It may have changed its user since we looked. */
    if (jit_errand_read_identity(helpers, writer->pid, &now) &&
        now.start_ticks == writer->start_ticks)
        writer->user = now.user;
    return owner == writer->user;
}

static bool is_stale(const struct process_identity *writer, const struct stat *status)
{
    uint64_t slack_ns = status->st_mtim.tv_nsec ? STALE_SLACK_NS : NS_PER_SECOND;

    return timespec_to_ns(status->st_mtim) + slack_ns < writer->started_unix_ns;
}

/* A map may appear late, or be replaced. One that is deleted stays open. */
static void look_for_perf_map(const struct jit_process *jit, struct source *source)
{
    struct code_file *file = &source->file;
    struct found_code_file found;
    char name[32];

    snprintf(name, sizeof(name), "perf-%u.map", source->writer.own_pid);
    if (!jit_errand_find_map(jit->shared->helpers, &jit->self, name,
                             file->fd < 0 ? 0 : file->status.st_ino, &found))
        return;

    AUTO_FD int fd = found.fd;

    if (!S_ISREG(found.status.st_mode)) {
        code_file_warn(file, S_ISLNK(found.status.st_mode) ? "not read: it is a symbolic link"
                                                           : "not read: it is not a regular file");
        return;
    }
    if (fd < 0) {
        AUTO_ERROR struct error *error = error_errno(found.errnum, "cannot open");

        code_file_warn(file, error->message);
        return;
    }
    if (!is_rightful_owner(jit->shared->helpers, &source->writer, found.status.st_uid)) {
        code_file_warn(file, "not read: it belongs to another user than the process");
        return;
    }
    fd_close(&file->fd);
    file->fd = TAKE_FD(fd);
    file->is_remote = found.is_remote;
    if (is_stale(&source->writer, &found.status)) {
        code_file_warn(file, "ignoring what it holds: it is older than the process");
        if (!code_file_skip(file))
            fd_close(&file->fd); /* the next poll finds it again */
    }
}

bool jit_process_poll(struct jit_process *jit, uint64_t now_ns)
{
    bool has_news = false;

    if (jit->shared->recording)
        return false;
    if (!jit->is_identified)
        add_live_perf_maps(jit);
    VEC_FOR_EACH(source, &jit->sources) {
        if (source->is_unsought)
            open_jitdump(jit, source);
        if (source->writer.own_pid)
            look_for_perf_map(jit, source);
        has_news |= code_file_poll(&source->file, now_ns);
    }
    return has_news;
}

bool jit_process_is_behind(const struct jit_process *jit)
{
    VEC_FOR_EACH(source, &jit->sources) {
        if (source->file.is_behind)
            return true;
    }
    return false;
}

bool jit_process_has_file(const struct jit_process *jit, bool lacks_times)
{
    VEC_FOR_EACH(source, &jit->sources) {
        if (source->file.fd >= 0 && !(lacks_times && source->file.reading.has_times))
            return true;
    }
    return false;
}

/* The process's own files go before its parent's, and a jitdump before a map. */
static int rank(const struct source *source)
{
    return 1 + 2 * (source->until_ns == UINT64_MAX) + (source->file.format == &jitdump_format);
}

struct jit_match jit_process_find(const struct jit_process *jit, uint64_t address,
                                  uint64_t first_ns, uint64_t last_ns)
{
    struct jit_match match = {0};
    int match_rank = 0;
    int top_rank = 0;

    VEC_FOR_EACH(source, &jit->sources) {
        const struct code_file *file = &source->file;
        const struct code_body *body =
            file->is_behind || file->is_late
                ? NULL
                : code_file_find(file, address, MIN(last_ns, source->until_ns));

        top_rank = MAX(top_rank, rank(source));
        if (!body || rank(source) < match_rank)
            continue;
        match_rank = rank(source);
        match = (struct jit_match){
            .file = file,
            .body = body,
            .version = hash_combine(hash_combine(file->rewrites, (uint64_t)match_rank << 32),
                                    body->record),
            .is_final = file->reading.last_write_ns > last_ns,
            .is_ambiguous =
                code_file_is_ambiguous(file, body, address, MIN(first_ns, source->until_ns)),
        };
    }
    match.is_final &= match_rank == top_rank;
    return match;
}
