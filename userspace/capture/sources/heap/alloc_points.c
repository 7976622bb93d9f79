#include "capture/sources/heap/alloc_points.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_BATCHES 16

_Static_assert(sizeof(UPROBE_PATH_START) - 1 == ALLOC_PATH_START_BYTES, "BPF skips so many bytes");

struct alloc_batch {
    VEC(struct alloc_file *) files;
    struct uprobe_places places;
    struct probe_points probes;
};

static struct alloc_point_key key_of(const struct alloc_file *file, uint64_t offset)
{
    struct alloc_point_key key = {.offset = offset};
    char digits[16] = "";

    snprintf(digits, sizeof(digits), "%d", file->opened.fd);
    memcpy(key.file, digits, sizeof(key.file) - 1);
    return key;
}

static void batch_free(struct alloc_points *points, struct alloc_batch *batch)
{
    VEC_FOR_EACH(file, &batch->files) {
        VEC_FOR_EACH(placed, &(*file)->points) {
            struct alloc_point_key key = key_of(*file, placed->offset);

            bpf_map_delete_elem(points->table_fd, &key);
        }
        (*file)->is_probed = false;
    }
    probe_points_remove(&batch->probes);
    points->point_count -= batch->places.len;
    VEC_FREE(&batch->files);
    VEC_FREE(&batch->places);
    free(batch);
}

/* A block whose free went unseen would look like a leak, and so would a mapping that an unseen call
 * of malloc makes. So points take effect in the order of their ranks. */
static int rank_of(const struct alloc_point *point)
{
    enum alloc_call call = point->entry.call;

    if (call == API_ALLOCATE || call == API_ALLOCATE_INTO)
        return 2;
    return call == API_MAP ? 3 : call == API_REALLOCATE || call == API_REMAP;
}

static struct error *publish(const struct alloc_points *points, const struct alloc_batch *batch)
{
    for (int rank = 0; rank <= 3; rank++) {
        VEC_FOR_EACH(file, &batch->files) {
            VEC_FOR_EACH(placed, &(*file)->points) {
                struct alloc_point_key key = key_of(*file, placed->offset);

                if (rank_of(&placed->point) == rank &&
                    bpf_map_update_elem(points->table_fd, &key, &placed->point, BPF_ANY))
                    return error_errno(errno, "--heap: cannot describe a probe to the sampler");
            }
        }
    }
    return NULL;
}

/* The unwinder's library matters only once an allocator can throw. */
static bool is_due(const struct alloc_file *file, bool can_throw)
{
    if (!file->is_wanted || file->is_probed)
        return false;
    VEC_FOR_EACH(placed, &file->points) {
        if (can_throw || placed->point.entry.call != API_THROW)
            return true;
    }
    return false;
}

/* Gives up the pending batch, and returns `error`. */
static struct error *abandon(struct alloc_points *points, struct error *error)
{
    VEC_FOR_EACH(file, &points->pending->files)
        (*file)->is_wanted = false;
    batch_free(points, TAKE(points->pending));
    return error;
}

struct error *alloc_points_finish(struct alloc_points *points)
{
    struct alloc_batch *batch = points->pending;

    if (!batch || batch->probes.primer.awaited_count)
        return NULL;

    struct error *error = probe_points_insert(&batch->probes) ?: publish(points, batch);

    if (error)
        return abandon(points, error);
    VEC_PUSH(&points->batches, TAKE(points->pending));
    return NULL;
}

static struct error *prepare_pending(struct alloc_points *points, struct event *ready)
{
    if (points->batches.len == MAX_BATCHES || points->point_count > ALLOC_MAX_POINTS)
        return error_new("--heap: the target has too many allocators to probe that of %s too",
                         points->pending->files.items[0]->path);
    return ready ? probe_points_prepare(&points->pending->probes, ready) : NULL;
}

struct error *alloc_points_insert(struct alloc_points *points, struct alloc_files *files,
                                  const struct id_list *only_pids, struct event *ready)
{
    AUTO_FREE struct alloc_batch *batch = xcalloc(1, sizeof(*batch));
    bool can_throw = false;

    VEC_FOR_EACH(file, &files->all)
        can_throw |= (*file)->is_wanted && (*file)->flags & ALLOC_FILE_THROWS;
    VEC_FOR_EACH(each, &files->all) {
        struct alloc_file *file = *each;

        if (!is_due(file, can_throw))
            continue;
        file->is_probed = true;
        VEC_PUSH(&batch->files, file);
        VEC_FOR_EACH(placed, &file->points)
            VEC_PUSH(&batch->places, (struct uprobe_place){file->opened.fd, placed->offset});
        notice(points->setup->notices, NOTICE_DEBUG, "--heap: probing %zu places in %s",
               file->points.len, file->path);
    }
    if (!batch->files.len)
        return NULL;
    points->point_count += batch->places.len;
    batch->probes = (struct probe_points){.setup = points->setup,
                                          .program_fd = points->program_fd,
                                          .places = &batch->places,
                                          .title = "--heap",
                                          .only_pids = only_pids};
    points->pending = TAKE(batch);

    struct error *error = prepare_pending(points, ready);

    return error ? abandon(points, error) : alloc_points_finish(points);
}

const char *alloc_points_newest_path(const struct alloc_points *points)
{
    const struct alloc_batch *batch = points->batches.items[points->batches.len - 1];

    VEC_FOR_EACH(file, &batch->files) {
        if ((*file)->flags & ALLOC_FILE_ALLOCATES)
            return (*file)->path;
    }
    return batch->files.items[0]->path;
}

void alloc_points_remove(struct alloc_points *points)
{
    if (points->pending)
        batch_free(points, TAKE(points->pending));
    VEC_FOR_EACH(batch, &points->batches)
        batch_free(points, *batch);
    VEC_FREE(&points->batches);
}

struct error *alloc_points_follow(struct alloc_points *points)
{
    VEC_FOR_EACH(batch, &points->batches)
        TRY(probe_points_follow(&(*batch)->probes));
    return NULL;
}

void alloc_points_note_event(struct alloc_points *points, const struct process_event *event)
{
    VEC_FOR_EACH(batch, &points->batches)
        probe_points_note_event(&(*batch)->probes, event);
}
