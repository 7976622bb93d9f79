/* The calls that a thread was seen to make and has not left: the right answer, found without any
 * unwinding. It follows signals, longjmp, exceptions, swapcontext and Go's moving stacks. */
#pragma once

#include "tracee.h"

/* Stacks share their outer calls, which live until the oracle ends. */
struct call {
    struct call *outer;
    uint64_t frame;        /* the address that a walk has to give for the caller */
    uint64_t resume;       /* where the caller goes on */
    uint64_t sp;           /* and with which stack pointer */
    bool is_on_stack;      /* on x86-64, `resume` lies just below `sp` */
    uint64_t handler_sp;   /* for code that a signal has interrupted; else 0 */
    size_t times_left_out; /* by walks that ended here, which is right if it never returns */
};

/* A zeroed one is empty. */
struct shadow {
    struct call *top;
    bool has_switched; /* the running function has loaded the stack pointer of another frame */
    size_t left_out_wrongly;
    struct call *spent; /* the call that it last returned from, if that was a stack's only one */
};

/* Follows one instruction. Returns whether it went to another frame by neither call nor return. */
bool shadow_follow(struct shadow *shadow, enum action action, const struct registers *before,
                   const struct registers *after);

/* Go's handlers make the interrupted code call a function, which is then what they return to. */
void shadow_follow_injection(struct shadow *shadow);

/* At a signal handler's first instruction. */
void shadow_enter_handler(struct shadow *shadow, const struct registers *now);

/* Adds a call that goes on at `resume` with the stack pointer `sp`. */
void shadow_assume_call(struct shadow *shadow, uint64_t resume, uint64_t sp);
