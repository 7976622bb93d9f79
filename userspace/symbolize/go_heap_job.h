/* The worker's job of telling what a Go file knows about its heap profile.
 *
 * Request: the file, and any number of 64-bit addresses in it.
 * Reply:   without addresses, a struct go_heap_layout, or nothing where the file is not Go's;
 *          otherwise a struct go_frame for each. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

enum go_frame_kind {
    GO_FRAME_PLAIN,
    GO_FRAME_OF_RUNTIME, /* Go hides these at the leaf of a heap profile's stack */
    GO_FRAME_GOEXIT,     /* the root of every goroutine, which it hides too */
};

/* The innermost function at an address, be it inlined or not. */
struct go_frame {
    uint32_t kind;
    int32_t to_caller; /* where it is inlined, the distance to the address of its call; or 0 */
};

MUST_USE struct error *go_heap_job(const int *fds, struct span input, struct bytes *reply);
