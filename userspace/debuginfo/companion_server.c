#include "debuginfo/companion_server.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/cursor.h"

#define MAX_QUESTIONS 32768 /* a job may need a .dwo file for each of its offsets */

static int offer(struct companion_server *server, enum companion_kind kind)
{
    while (server->next_candidate < server->candidates.len) {
        const struct debug_path *candidate = &server->candidates.items[server->next_candidate++];
        int fd = debug_path_open(&server->origin, candidate);

        if (fd < 0)
            continue;
        free(server->last_offered);
        server->last_offered = xstrdup(candidate->path);
        if (kind == COMPANION_DEBUG_FILE) {
            free(server->debug_file.path);
            server->debug_file = *candidate;
            server->debug_file.path = xstrdup(candidate->path);
        }
        return fd;
    }
    return -1;
}

static void start_search(struct companion_server *server, const struct companion_query *query)
{
    debug_paths_free(&server->candidates);
    server->next_candidate = 0;
    server->tried_download = false;
    debug_paths_of_companion(&server->origin, server->debug_file.path ? &server->debug_file : NULL,
                             query, &server->candidates);
}

static void take_refusal(struct companion_server *server, enum companion_kind kind)
{
    if (server->last_offered)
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

    query.build_id = cursor_string(&cursor);
    query.name = cursor_string(&cursor);
    if (cursor.failed || ++server->question_count > MAX_QUESTIONS)
        return -1;
    if (step == COMPANION_FIRST)
        start_search(server, &query);
    else
        take_refusal(server, query.kind);

    int fd = offer(server, query.kind);

    if (fd >= 0 || server->tried_download || query.kind == COMPANION_SPLIT_UNIT ||
        !debug_is_build_id(query.build_id))
        return fd;
    server->tried_download = true;

    char *download = server->find_download(server->context, query.build_id);

    if (download)
        VEC_PUSH(&server->candidates, (struct debug_path){AT_FDCWD, download, true});
    return offer(server, query.kind);
}

void companion_server_free(struct companion_server *server)
{
    debug_paths_free(&server->candidates);
    free(server->last_offered);
    free(server->debug_file.path);
    *server = (struct companion_server){0};
}
