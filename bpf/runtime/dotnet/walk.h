/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* .NET's frames lie on the native stack. Their code is in the JIT compiler's heaps, or in the
 * ReadyToRun images of assemblies, and the runtime's own tables say how to leave each function.
 *
 * A step counts only if it leads to an address that follows a call. To stop a thread, the garbage
 * collector puts a function of its own in the place of a return address. */
#pragma once

#include "runtime/dotnet/sites.h"

#define WALKER_LAYOUT struct dotnet_layout
#define WALKER_HAS_QUICK_STEP

INLINE bool walker_begin(struct walk_home *home)
{
    dotnet_work(home)->key = dotnet_work(home)->section_address = 0;
    return false;
}

INLINE bool walker_next(struct walk_home *home)
{
    (void)home;
    return false;
}

/* The tables of an image are pages of its file, and BPF cannot read one that the process has not
 * touched. Userspace can, and then finishes the walk; from then on the page is there. */
INLINE bool dotnet_can_hand_over(void)
{
#ifdef __bpf__
    return settings.uses_tables;
#else
    return false;
#endif
}

/* A single-file program has its images behind the end of its ELF file, where no rule is known. */
INLINE bool dotnet_may_be_managed(const struct unwind_rule *rule)
{
    return rule->kind == RULE_NONE || rule->kind >= RULE_UNKNOWN;
}

/* Makes `site` that of a return address. */
INLINE int dotnet_find_caller(struct walk_home *home, uint64_t ip)
{
    if (ip < ARCH_PAGE_BYTES || ip > WALK_MAX_USER_ADDRESS)
        return DOTNET_MISSING;
    if (!dotnet_find_site(home, walk_call_site(ip)))
        return DOTNET_UNREAD;
    return dotnet_work(home)->site.follows_call ? DOTNET_FOUND : DOTNET_MISSING;
}

/* Sets `result` to the CFA of a stub's frame. Some stubs are in no section, such as the write
 * barrier. What tells those from another compiler's code is a managed caller right at the top. */
INLINE int dotnet_leave_stub(struct walk_home *home, const struct walk_state *state,
                             uint64_t is_in_section)
{
    struct dotnet_work *work = dotnet_work(home);

    /* Linux 5.10 refuses the loop in the shape that clang gives it. */
#ifdef __bpf__
#pragma clang loop unroll(full)
#endif
    for (uint64_t pushes = 0; pushes <= DOTNET_STUB_MAX_PUSHES; pushes++) {
        uint64_t ip, sp;

        if (!dotnet_stub_caller(home, state, pushes, &ip, &sp))
            break;

        int outcome = dotnet_find_caller(home, ip);

        work->result = sp;
        if (!is_in_section && outcome != DOTNET_UNREAD)
            return work->site.kind == DOTNET_NO_FRAME ? DOTNET_MISSING : outcome;
        if (outcome == DOTNET_FOUND || !is_in_section)
            return outcome;
    }
    return DOTNET_MISSING;
}

INLINE struct runtime_frame dotnet_frame(const struct dotnet_site *site)
{
    return (struct runtime_frame){site->object, site->detail, site->check, site->kind,
                                  .flags = RUNTIME_FRAME_REPLACES};
}

/* The last step has left this frame's site at hand. Goes on only to a caller that is cached. */
INLINE bool walker_quick_step(struct walk_home *home, struct walk_state *state)
{
    struct dotnet_work *work = dotnet_work(home);
    struct frame_registers caller = state->registers;
    struct dotnet_site next;

    if (work->site.kind == DOTNET_NO_FRAME || !dotnet_leave(home, state, &caller) ||
        !dotnet_cache_get(home, walk_call_site(caller.ip), &next) || !next.follows_call ||
        !walker_push(home, dotnet_frame(&work->site)))
        return false;
    work->key = walk_call_site(caller.ip);
    work->site = next;
    state->registers = caller;
    return true;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    const struct dotnet_site *site = &dotnet_work(home)->site;
    uint64_t key =
        walk_frame_address(state) | (state->was_interrupted ? DOTNET_KEY_INTERRUPTED : 0);

    if (!dotnet_may_be_managed(rule))
        return WALKER_STEP_NATIVE;
    if (!dotnet_find_site(home, key)) {
        if (dotnet_can_hand_over())
            return STACK_NEEDS_TABLE;
        return rule->kind == RULE_NONE ? TRUNCATED_RUNTIME_FRAME : WALKER_STEP_NATIVE;
    }

    struct runtime_frame frame = dotnet_frame(site);
    struct frame_registers caller = state->registers;
    bool is_in_section = frame.kind != DOTNET_NO_FRAME;
    int outcome;

    if (!is_in_section && (!state->was_interrupted || rule->kind != RULE_NONE))
        return WALKER_STEP_NATIVE;
    if (state->was_interrupted && (!is_in_section || frame.kind == DOTNET_STUB)) {
        outcome = dotnet_leave_stub(home, state, is_in_section);
        if (outcome != DOTNET_FOUND && !is_in_section)
            return WALKER_STEP_NATIVE;
        frame.kind = DOTNET_STUB;
        caller.sp = dotnet_work(home)->result;
        caller.ip = dotnet_work(home)->key + 1;
    } else {
        outcome = dotnet_leave(home, state, &caller) ? dotnet_find_caller(home, caller.ip)
                                                     : DOTNET_MISSING;
    }
    if (outcome == DOTNET_UNREAD && dotnet_can_hand_over())
        return STACK_NEEDS_TABLE;
    if (!walker_push(home, frame))
        return TRUNCATED_TOO_DEEP;
    if (outcome != DOTNET_FOUND)
        return TRUNCATED_RUNTIME_FRAME;
    state->registers = caller;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = state->fp_is_trusted = false;
    return STACK_UNFINISHED;
}
