/* The parent's side of companions.h: answers the questions of one job. A zeroed server is idle. */
#pragma once

#include "base/bytes.h"
#include "debuginfo/debug_paths.h"
#include "helper/helpers.h"
#include "worker/worker.h"

struct companion_server {
    struct debug_origin origin;
    struct helpers *helpers; /* NULL where waiting does no harm */
    struct worker *worker;   /* gets the answers that a helper was late with */

    /* Both may be NULL. The first gives the path of a downloaded debug file, for the server to
     * free, or NULL. */
    char *(*find_download)(void *context, const char *build_id);
    void (*on_stale)(void *context, const char *path);
    void *context;

    char *last_offered;           /* the path of the last file that the job has not refused */
    struct debug_path debug_file; /* likewise, of debug files alone */
    struct debug_paths candidates;
    size_t next_candidate;
    enum companion_kind kind;
    char *untried_build_id;   /* for debuginfod, which comes last */
    const char *awaited_path; /* that a helper is late with, or NULL */
    size_t question_count;
};

/* As `answer` in struct worker_request: -1 where there are no more candidates. */
int companion_server_answer(struct companion_server *server, struct span question);

void companion_server_free(struct companion_server *server);
