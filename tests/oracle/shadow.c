#include "shadow.h"

#include "base/vec.h"

/* A frame or an alloca is taken to be smaller than the distance to the next stack. */
#define SWITCH_MIN_BYTES 8192

/* A landing pad starts without the arguments that its call had on the stack. */
#define ARGUMENTS_MAX_BYTES 64

/* The stacks that some thread has left, by their innermost calls. */
static VEC(struct call *) suspended;

static struct call *new_call(struct call call)
{
    return xmemdup(&call, sizeof(call));
}

void shadow_assume_call(struct shadow *shadow, uint64_t resume, uint64_t sp)
{
    shadow->top = new_call(
        (struct call){shadow->top, resume - 1, resume, sp, .is_on_stack = ARCH_CALL_PUSHES_BYTES});
}

static void push_call(struct shadow *shadow, const struct registers *entered)
{
    shadow_assume_call(shadow, tracee_return_address(entered),
                       registers_sp(entered) + ARCH_CALL_PUSHES_BYTES);
}

void shadow_enter_handler(struct shadow *shadow, const struct registers *now)
{
    struct frame_registers interrupted = tracee_interrupted(registers_sp(now));

    shadow->top = new_call((struct call){shadow->top, interrupted.ip, interrupted.ip,
                                         interrupted.sp, .handler_sp = registers_sp(now)});
    push_call(shadow, now);
    shadow->top->frame = shadow->top->resume; /* no call precedes the trampoline */
}

void shadow_follow_injection(struct shadow *shadow)
{
    struct call *signal = shadow->top;

    while (signal && !signal->handler_sp)
        signal = signal->outer;
    if (!signal)
        return;

    struct frame_registers next = tracee_interrupted(signal->handler_sp);

    if (next.ip == signal->resume || next.sp >= signal->sp)
        return;
    signal->outer = new_call((struct call){signal->outer, signal->frame, signal->resume, signal->sp,
                                           .is_on_stack = ARCH_CALL_PUSHES_BYTES});
    signal->frame = signal->resume = next.ip;
    signal->sp = next.sp;
}

/* Whether the return addresses from `call` outwards are in memory, `shift` bytes from their places.
 */
static bool is_intact(const struct call *call, uint64_t shift)
{
    for (uint64_t word; call; call = call->outer) {
        if (call->is_on_stack &&
            (!tracee_read(call->sp + shift - sizeof(word), &word, sizeof(word)) ||
             word != call->resume))
            return false;
    }
    return true;
}

static struct call *shifted(struct call *call, uint64_t shift)
{
    struct call **link = &call;

    for (; shift && *link; link = &(*link)->outer) {
        *link = new_call(**link);
        (*link)->sp += shift;
    }
    return call;
}

/* How to know the frame that now runs, surest first: two goroutines can have the same calls. */
enum clue {
    BY_CALL,
    BY_CALL_ON_A_MOVED_STACK,
    BY_STACK_POINTER
};

static bool resume(struct shadow *shadow, const struct registers *now, enum clue clue)
{
    bool by_address = clue != BY_STACK_POINTER;

    for (size_t i = suspended.len; i--;) {
        for (struct call *call = suspended.items[i]; call; call = call->outer) {
            uint64_t distance = registers_sp(now) - call->sp;
            uint64_t shift = by_address ? distance : 0;
            bool may_move = clue == BY_CALL_ON_A_MOVED_STACK && call->is_on_stack;
            bool is_likely =
                by_address ? call->resume == now->ip && (!shift || may_move) : !distance;

            is_likely |= !by_address && distance <= ARGUMENTS_MAX_BYTES && call->outer &&
                         call->outer->sp > registers_sp(now);
            if (is_likely && !call->handler_sp && is_intact(call->outer, shift)) {
                shadow->top = shifted(call->outer, shift);
                suspended.items[i] = NULL;
                return true;
            }
        }
    }
    return false;
}

static void suspend(struct call *top)
{
    size_t kept = 0;

    VEC_FOR_EACH(call, &suspended) {
        if (*call && *call != top)
            suspended.items[kept++] = *call;
    }
    suspended.len = kept;
    VEC_PUSH(&suspended, top);
}

/* Go's stacks are small, and may be neighbours. */
static bool awaits_at(uint64_t sp)
{
    VEC_FOR_EACH(top, &suspended) {
        if (*top && (*top)->sp == sp)
            return true;
    }
    return false;
}

static void jump_away(struct shadow *shadow, const struct registers *now)
{
    suspend(shadow->top);
    if (resume(shadow, now, BY_CALL) || resume(shadow, now, BY_CALL_ON_A_MOVED_STACK) ||
        resume(shadow, now, BY_STACK_POINTER))
        return;
    /* A new stack, whose maker has put a return address there. */
    shadow->top = NULL;
    push_call(shadow, now);
}

bool shadow_follow(struct shadow *shadow, enum action action, const struct registers *before,
                   const struct registers *after)
{
    struct call *top = shadow->top;
    uint64_t sp = registers_sp(after);
    bool has_switched = shadow->has_switched;

    if (action == ACTION_COPY && sp != registers_sp(before)) {
        shadow->has_switched = (top && sp > top->sp) ||
                               (sp < registers_sp(before) - SWITCH_MIN_BYTES) ||
                               (sp < registers_sp(before) && awaits_at(sp));
        /* Another thread may go on with a goroutine while this one is still in the scheduler. */
        if (shadow->has_switched)
            suspend(top);
    }
    if (action == ACTION_SIGNAL_RETURN && top)
        shadow->top = top->outer;
    if (action != ACTION_CALL && action != ACTION_RETURN && action != ACTION_INDIRECT_JUMP)
        return false;
    shadow->has_switched = false;
    if (action == ACTION_CALL) {
        push_call(shadow, after);
    } else if (top && after->ip == top->resume && sp == top->sp) {
        shadow->left_out_wrongly += action == ACTION_RETURN ? top->times_left_out : 0;
        shadow->top = top->outer;
        shadow->spent = top->outer ? NULL : top;
    } else if (action == ACTION_RETURN ||
               (has_switched && !(top && sp + ARCH_CALL_PUSHES_BYTES == top->sp))) {
        jump_away(shadow, after);
        return true;
    }
    return false;
}
