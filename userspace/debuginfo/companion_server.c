#include "debuginfo/companion_server.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/hash.h"
#include "helper/parcel.h"

#define MAX_QUESTIONS 32768 /* a job may need a .dwo file for each of its offsets */

/* The request is a byte for `is_in_debug_folder`, and the path. */
static void open_candidate(const struct errand_message *request, struct errand_message *reply)
{
    AUTO_FD int binary_fd = parcel_peek(request->fds[1]);
    struct debug_path candidate = {request->fds[0], (char *)request->data.items + 1,
                                   request->data.items[0]};
    int fd = debug_path_open(&(struct debug_origin){.fd = binary_fd}, &candidate);

    errand_message_add_fd(reply, parcel_wrap_unless_local(fd));
}

/* A search of one of the host's folders waits behind another of the same. */
static struct errand_subjects subjects_of(const struct companion_server *server,
                                          const struct debug_path *candidate)
{
    const char *path = candidate->root_fd == AT_FDCWD ? candidate->path : server->origin.path;
    const char *folder_end = strstr(path, "/.build-id/");
    size_t len = folder_end ? (size_t)(folder_end - path) : strlen(path);

    return (struct errand_subjects){.first = hash_bytes(path, len) | UINT64_C(1) << 63};
}

/* Takes the reply about the last candidate. Returns its descriptor, or -1. */
static int take_candidate(struct companion_server *server, struct errand_message *reply)
{
    const struct debug_path *candidate = &server->candidates.items[server->next_candidate - 1];

    if (!reply || !reply->fd_count || reply->fds[0] < 0)
        return -1;
    free(server->last_offered);
    server->last_offered = xstrdup(candidate->path);
    if (server->kind == COMPANION_DEBUG_FILE) {
        free(server->debug_file.path);
        server->debug_file = *candidate;
        server->debug_file.path = xstrdup(candidate->path);
    }
    return TAKE_FD(reply->fds[0]);
}

static bool add_download(struct companion_server *server)
{
    AUTO_FREE char *build_id = TAKE(server->untried_build_id);
    char *download =
        build_id && server->find_download ? server->find_download(server->context, build_id) : NULL;

    if (download)
        VEC_PUSH(&server->candidates, (struct debug_path){AT_FDCWD, download, true});
    return download;
}

static void on_late_reply(void *context, struct errand_message *reply);

static int offer(struct companion_server *server)
{
    int fd = -1;

    while (fd < 0 && (server->next_candidate < server->candidates.len || add_download(server))) {
        const struct debug_path *candidate = &server->candidates.items[server->next_candidate++];
        AUTO_MESSAGE struct errand_message reply = {0};
        AUTO_BYTES struct bytes input = {0};

        VEC_PUSH(&input, candidate->is_in_debug_folder);
        VEC_APPEND(&input, candidate->path, strlen(candidate->path));

        struct errand errand = {open_candidate,
                                bytes_span(&input),
                                {candidate->root_fd, server->origin.fd},
                                2,
                                on_late_reply,
                                server};

        if (helpers_run(server->helpers, subjects_of(server, candidate), &errand, &reply) ==
            ERRAND_LATE) {
            server->awaited_path = candidate->path;
            return WORKER_ANSWER_LATER;
        }
        fd = take_candidate(server, &reply);
    }
    return fd;
}

static void on_late_reply(void *context, struct errand_message *reply)
{
    struct companion_server *server = context;
    int fd = take_candidate(server, reply);

    server->awaited_path = NULL;
    if (fd < 0)
        fd = offer(server);
    if (fd != WORKER_ANSWER_LATER)
        worker_answer(server->worker, fd);
}

static void start_search(struct companion_server *server, const struct companion_query *query)
{
    debug_paths_free(&server->candidates);
    server->next_candidate = 0;
    free(TAKE(server->untried_build_id));
    if (query->kind != COMPANION_SPLIT_UNIT && debug_is_build_id(query->build_id))
        server->untried_build_id = xstrdup(query->build_id);
    debug_paths_of_companion(&server->origin, server->debug_file.path ? &server->debug_file : NULL,
                             query, &server->candidates);
}

static void take_refusal(struct companion_server *server, enum companion_kind kind)
{
    if (server->last_offered && server->on_stale)
        server->on_stale(server->context, server->last_offered);
    free(TAKE(server->last_offered));
    if (kind == COMPANION_DEBUG_FILE)
        free(TAKE(server->debug_file.path));
    else if (server->debug_file.path)
        server->last_offered = xstrdup(server->debug_file.path);
}

int companion_server_answer(struct companion_server *server, struct span question)
{
    struct cursor cursor = cursor_over(question);
    uint32_t step = cursor_u32(&cursor);
    struct companion_query query = {.kind = cursor_u32(&cursor)};

    helpers_cancel(server->helpers, server); /* the job may have begun again in a new child */
    server->awaited_path = NULL;
    query.build_id = cursor_string(&cursor);
    query.name = cursor_string(&cursor);
    if (cursor.failed || ++server->question_count > MAX_QUESTIONS)
        return -1;
    if (step == COMPANION_FIRST)
        start_search(server, &query);
    else
        take_refusal(server, query.kind);
    server->kind = query.kind;
    return offer(server);
}

void companion_server_free(struct companion_server *server)
{
    helpers_cancel(server->helpers, server);
    debug_paths_free(&server->candidates);
    free(server->untried_build_id);
    free(server->last_offered);
    free(server->debug_file.path);
    *server = (struct companion_server){0};
}
