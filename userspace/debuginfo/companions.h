/* How a job, which can open nothing, gets the files that go with a binary: it asks its parent,
 * which searches the binary's own root, the host and debuginfod. The job checks what it is given.
 */
#pragma once

#include <stdbool.h>

enum companion_kind {
    COMPANION_DEBUG_FILE,  /* by build ID, and by the name in .gnu_debuglink */
    COMPANION_SHARED_FILE, /* dwz's: by build ID, and by the path that links to it */
    COMPANION_SPLIT_UNIT,  /* a .dwo or .dwp file, by its path */
};

/* Begins a question, before the members of its query. */
enum companion_step {
    COMPANION_FIRST,
    COMPANION_NEXT, /* the last candidate did not match */
};

/* Both strings come from the binary, and either may be "". */
struct companion_query {
    enum companion_kind kind;
    const char *build_id; /* lower-case hex */
    const char *name;
};

/* Offers each candidate to `matches`, best first, and blocks meanwhile. Returns a descriptor of the
 * first that matches, for the caller to close, or -1. The user is told of those that did not. */
int companion_open(const struct companion_query *query, bool (*matches)(int fd, void *context),
                   void *context);
