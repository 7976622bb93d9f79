/* Whether a call comes back. What follows one that does not is the code of some other frame. */
#pragma once

#include "base/u64_map.h"
#include "unwind/trace/code_reader.h"
#include "unwind/trace/frame.h"

enum return_odds {
    NEVER_RETURNS,  /* as far as a bounded search tells */
    LIKELY_RETURNS, /* it is out of sight, and has no name that says otherwise */
    RETURNS,        /* a path through it leads to a return */
};

/* Set `reader`. */
struct callees {
    struct code_reader *reader;
    struct u64_map verdicts; /* by the address of a function, or of its slot in the GOT */
    size_t names_read;
};

/* Where `instruction` leads, given the frame after its actions. */
struct value callee_of(const struct frame *frame, const struct instruction *instruction,
                       uint64_t address);

/* Whether it comes from the GOT, and so is a function. */
bool callee_is_import(const struct machine_code *region, struct value callee);

enum return_odds callees_judge(struct callees *callees, struct value callee);
void callees_free(struct callees *callees);
