#include "debuginfo/binary_search.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/cursor.h"
#include "base/file.h"

static const char *const download_order[] = {DOWNLOAD_BINARY, DOWNLOAD_DEBUG_FILE};

struct binary_search *binary_search_new(const struct debug_origin *origin, const char *build_id)
{
    struct binary_search *search = xcalloc(1, sizeof(*search));

    search->build_id = xstrdup(build_id);
    search->origin = *origin;
    search->origin.fd = search->candidate_fd = -1;
    search->given_fd = origin->fd < 0 ? -1 : fcntl(origin->fd, F_DUPFD_CLOEXEC, 0);
    debug_paths_of_binary(origin, build_id, &search->paths);
    return search;
}

void binary_search_free(struct binary_search *search)
{
    if (!search)
        return;
    fd_close(&search->given_fd);
    fd_close(&search->candidate_fd);
    debug_paths_free(&search->paths);
    free(search->build_id);
    free(search);
}

static bool add_download(struct binary_search *search, struct downloads *downloads)
{
    if (!debug_is_build_id(search->build_id))
        return false;
    while (search->next_download < ARRAY_LEN(download_order)) {
        uint64_t ticket = 0;
        char *path = downloads_find(downloads, search->build_id,
                                    download_order[search->next_download], &ticket);

        if (downloads_state(downloads, ticket) == DOWNLOAD_RUNNING) {
            search->awaited_download = ticket;
            return false;
        }
        search->next_download++;
        if (path) {
            VEC_PUSH(&search->paths, (struct debug_path){AT_FDCWD, path, true});
            return true;
        }
    }
    return false;
}

bool binary_search_next(struct binary_search *search, struct downloads *downloads)
{
    fd_close(&search->candidate_fd);
    search->awaited_download = 0;
    search->candidate_fd = TAKE_FD(search->given_fd);
    search->candidate_path = search->origin.path;
    while (search->candidate_fd < 0) {
        if (search->next_path == search->paths.len && !add_download(search, downloads))
            return false;

        const struct debug_path *place = &search->paths.items[search->next_path++];

        search->candidate_fd = debug_path_open(&search->origin, place);
        search->candidate_path = place->path;
    }
    return true;
}

int binary_search_accept(struct binary_search *search, struct span reply)
{
    struct cursor cursor = cursor_over(reply);

    if (strcmp(cursor_string(&cursor), search->build_id) != 0)
        return -1;
    if (!cursor_left(&cursor))
        return TAKE_FD(search->candidate_fd);

    struct span stand_in = cursor_span(&cursor, cursor_left(&cursor));
    AUTO_FD int fd = memfd_create("stand-in", MFD_CLOEXEC);
    AUTO_ERROR struct error *unwritten = fd_write_all(fd, stand_in.data, stand_in.len);

    return unwritten ? -1 : TAKE_FD(fd);
}
