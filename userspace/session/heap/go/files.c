#include "session/heap/go/files.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/u64_map.h"
#include "worker/worker.h"

#define MAX_FILES 1024                       /* beyond those in use */
#define MAX_KEPT_FRAMES ((size_t)512 * 1024) /* of all files */
#define JOB_TIMEOUT_NS (10 * NS_PER_SECOND)

struct go_files {
    struct worker *worker;
    struct u64_map by_id;
    struct go_file *asked;
    void (*on_done)(void *context);
    void *context;
};

struct go_files *go_files_new(struct event_base *loop, void (*on_done)(void *context),
                              void *context)
{
    struct go_files *files = xcalloc(1, sizeof(*files));

    *files = (struct go_files){
        .worker = worker_new(loop, WORKER_IDLE_NS), .on_done = on_done, .context = context};
    return files;
}

static void forget_frames(struct go_file *file)
{
    intern_free(&file->addresses);
    VEC_FREE(&file->frames);
}

static void free_file(struct go_file *file)
{
    forget_frames(file);
    free(file->failure);
    free(file);
}

void go_files_free(struct go_files *files)
{
    worker_free(files->worker);
    U64_MAP_FOR_EACH(slot, &files->by_id)
        free_file(slot->value);
    u64_map_free(&files->by_id);
    free(files);
}

static bool keep_if_used(void *value, void *context)
{
    struct go_file *file = value;
    bool is_used = file->users;

    (void)context;
    if (!is_used)
        free_file(file);
    return is_used;
}

struct go_file *go_files_hold(struct go_files *files, const struct object_file *object)
{
    struct go_file *file = u64_map_get(&files->by_id, object->id);

    if (!file) {
        if (files->by_id.len >= MAX_FILES)
            u64_map_retain(&files->by_id, keep_if_used, NULL);
        file = xcalloc(1, sizeof(*file));
        u64_map_put(&files->by_id, object->id, file);
    }
    file->users++;
    return file;
}

void go_file_release(struct go_file *file)
{
    if (file && !--file->users)
        forget_frames(file);
}

static void fail(struct go_file *file, const char *cause)
{
    free(file->failure);
    file->failure = xstrdup(cause);
    forget_frames(file);
}

static void take_layout(struct go_file *file, struct span reply)
{
    file->state = reply.len ? GO_FILE_REFUSED : GO_FILE_OTHER;
    if (reply.len == sizeof(file->layout))
        memcpy(&file->layout, reply.data, reply.len);
    if (file->layout.place.cycle_words == 2 || file->layout.place.cycle_words == 4)
        file->state = GO_FILE_READY;
    else if (reply.len)
        fail(file, WORKER_MALFORMED_REPLY);
}

static void on_result(void *context, const struct worker_result *result)
{
    struct go_files *files = context;
    struct go_file *file = TAKE(files->asked);
    size_t count = result->reply.len / sizeof(struct go_frame);

    if (result->outcome != WORKER_REPLIED) {
        fail(file, result->cause);
        if (file->state == GO_FILE_UNKNOWN && result->outcome == WORKER_JOB_FAILED &&
            !result->was_cut_short)
            file->state = GO_FILE_REFUSED;
    } else if (file->state == GO_FILE_UNKNOWN) {
        take_layout(file, result->reply);
    } else if (file->frames.len + count == intern_count(&file->addresses)) {
        VEC_APPEND(&file->frames, result->reply.data, count);
    } else {
        fail(file, WORKER_MALFORMED_REPLY);
    }
    files->on_done(files->context);
}

static bool submit(struct go_files *files, struct go_file *file, const struct object_file *object,
                   const struct u64_list *addresses)
{
    int fd = object_file_contents(object);

    if (fd < 0) {
        fail(file, "the file is gone, or has been overwritten");
        return false;
    }
    files->asked = file;
    worker_submit(
        files->worker,
        &(struct worker_request){
            .job = WORKER_JOB_GO_HEAP,
            .fds = {fd},
            .fd_count = 1,
            .stamp = object_file_stamp(object),
            .input = {(const uint8_t *)addresses->items, addresses->len * sizeof(uint64_t)},
            .max_reply_bytes = MAX(sizeof(file->layout), addresses->len * sizeof(struct go_frame)),
            .timeout_ns = JOB_TIMEOUT_NS,
            .done = on_result,
            .context = files,
        });
    return true;
}

bool go_files_inspect(struct go_files *files, struct go_file *file,
                      const struct object_file *object)
{
    if (file->state != GO_FILE_UNKNOWN)
        return false;
    free(TAKE(file->failure));
    return submit(files, file, object, &(struct u64_list){0});
}

bool go_files_learn_frames(struct go_files *files, struct go_file *file,
                           const struct object_file *object, const struct u64_list *addresses)
{
    AUTO_VEC struct u64_list unknown = {0};

    free(TAKE(file->failure));
    VEC_FOR_EACH(address, addresses) {
        if (intern_add(&file->addresses, address, sizeof(*address)) ==
            file->frames.len + unknown.len)
            VEC_PUSH(&unknown, *address);
    }
    return unknown.len && submit(files, file, object, &unknown);
}

void go_files_trim(const struct go_files *files, struct go_file *file)
{
    size_t count = 0;

    U64_MAP_FOR_EACH(slot, &files->by_id)
        count += ((const struct go_file *)slot->value)->frames.len;
    if (count > MAX_KEPT_FRAMES)
        forget_frames(file);
}

struct go_frame go_file_frame(const struct go_file *file, uint64_t address)
{
    uint32_t index;

    return intern_find(&file->addresses, &address, sizeof(address), &index)
               ? file->frames.items[index]
               : (struct go_frame){0};
}
