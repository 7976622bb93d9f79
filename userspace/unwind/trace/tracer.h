/* Follows every path from one address, with a frame that is known or guessed there, and paints
 * the rules of what it has reached if the paths prove them. */
#pragma once

#include "base/u64_list.h"
#include "unwind/trace/callees.h"

enum start_kind {
    START_KNOWN,      /* a function's entry, as the target of a call is */
    START_GUESSED,    /* perhaps a function's entry */
    START_IN_BODY,    /* perhaps a block of a function that has the given frame */
    START_CUT_OFF,    /* likewise, in a function so long that its start is out of sight */
    START_AT_HANDLER, /* likewise, and it looks like a landing pad, whose paths need never return */
};

/* A frame that a function has at an indirect jump or at its calls. Its blocks that no path reaches,
 * such as the cases of a switch, start with one of those. */
struct body {
    uint64_t address; /* the first at which it was met */
    bool is_at_jump;
    struct frame frame;
};

/* What proven traces have learnt about the code around them. They only ever add to it. */
struct findings {
    struct u64_list callees;
    struct u64_list
        dead_ends; /* at which a path has lost its caller, so that nothing begins there */
    VEC(struct body) bodies;
};

struct tracer *tracer_new(struct code_reader *reader);
void tracer_free(struct tracer *tracer);

/* Returns whether the trace was proven. */
bool tracer_trace(struct tracer *tracer, uint64_t start, struct frame frame, enum start_kind kind,
                  struct findings *findings);
