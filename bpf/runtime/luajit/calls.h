/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads the calls on a Lua stack. */
#pragma once

#include "runtime/luajit/state.h"

/* A prototype, and the first instructions of its bytecode. */
#define LUAJIT_CALL_LEAD_BYTES 200

INLINE bool luajit_stack_holds(const struct luajit_thread *thread, uint64_t base)
{
    /* The first two slots are a dummy call, and a few spare ones follow the end. */
    return base >= thread->stack + 4 * LUAJIT_SLOT_BYTES &&
           base <= thread->stack_end + 8 * LUAJIT_SLOT_BYTES && base % LUAJIT_SLOT_BYTES == 0;
}

/* `count` slots that end at `base`, or NULL. */
INLINE const uint64_t *luajit_slots_below(struct walk_home *home, uint64_t base, uint64_t count)
{
    uint64_t address = base - count * LUAJIT_SLOT_BYTES;

    heap_window_expect_below(heap_window(home, LUAJIT_SLOTS), address);
    return heap_view(home, LUAJIT_SLOTS, address, count * LUAJIT_SLOT_BYTES);
}

INLINE int luajit_load_prototype(struct walk_home *home, uint64_t address)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    const struct luajit_prototype *prototype =
        heap_view(home, LUAJIT_PROTOTYPES, address, sizeof(*prototype));

    if (!prototype || prototype->type != LUAJIT_PROTOTYPE)
        return LUAJIT_NO_CALL;
    if (prototype->chunk_name != scratch->chunk_name) {
        if (!luajit_may_be_object(prototype->chunk_name) ||
            !walker_read(home, prototype->chunk_name, &scratch->string, sizeof(scratch->string)))
            return LUAJIT_NO_CALL;
        scratch->chunk_name = prototype->chunk_name;
        scratch->chunk_mark = luajit_string_mark(&scratch->string);
    }
    scratch->call.object = address;
    scratch->call.check = luajit_prototype_mark(prototype, scratch->chunk_mark);
    scratch->call.size = prototype->instruction_count;
    return LUAJIT_LUA_CALL;
}

/* Fills in the scratch space's `call`, and returns its kind. */
WALKER_ROUTINE(luajit_load_call, uint64_t base)
{
    WALKER_ENTER(LUAJIT_NO_CALL);

    struct luajit_scratch *scratch = luajit_scratch(home);
    const uint64_t *slots =
        luajit_stack_holds(&scratch->thread, base) ? luajit_slots_below(home, base, 2) : 0;

    if (!slots)
        return LUAJIT_NO_CALL;
    scratch->call.link = slots[1];
    if (luajit_object(slots[0], LUAJIT_THREAD) == scratch->thread_address)
        return LUAJIT_DUMMY_CALL;

    uint64_t address = luajit_object(slots[0], LUAJIT_CLOSURE);
    const struct luajit_closure *closure =
        heap_view(home, LUAJIT_CLOSURES, address, sizeof(*closure));

    if (!closure || closure->type != LUAJIT_CLOSURE)
        return LUAJIT_NO_CALL;
    if (closure->id == LUAJIT_ID_LUA)
        return luajit_load_prototype(home, closure->bytecode - sizeof(struct luajit_prototype));

    struct runtime_frame frame = luajit_c_frame(0, address, closure);

    scratch->call.object = frame.object;
    scratch->call.check = frame.check;
    scratch->call.size = closure->id;
    return LUAJIT_C_CALL;
}

/* In a Lua function's call; 0 where `pc`, which points past an instruction, is not in it. */
INLINE uint64_t luajit_position(const struct luajit_call *call, uint64_t pc)
{
    uint64_t position =
        (pc - call->object - sizeof(struct luajit_prototype)) / LUAJIT_INSTRUCTION_BYTES;

    return position <= call->size && luajit_link_is_pc(pc) ? position : 0;
}

/* How far a call's base lies above its caller's, by the instruction before `pc`; 0 if that is no
 * call. The caller's prototype is wanted next and lies just below, so one read is for both. */
WALKER_ROUTINE(luajit_call_distance, uint64_t pc)
{
    WALKER_ENTER(0);

    const struct heap_window *window = heap_window(home, LUAJIT_PROTOTYPES);
    uint64_t address = pc - LUAJIT_INSTRUCTION_BYTES;
    uint64_t aligned = address & -(uint64_t)sizeof(uint64_t);
    uint64_t lead = heap_window_holds(window, aligned, sizeof(uint64_t))
                        ? 0
                        : heap_at_most(aligned % ARCH_PAGE_BYTES, LUAJIT_CALL_LEAD_BYTES);
    const uint8_t *bytes =
        heap_view(home, LUAJIT_PROTOTYPES, aligned - lead, lead + sizeof(uint64_t));

    if (!bytes || !luajit_link_is_pc(pc))
        return 0;

    const uint64_t *pair =
        (const void *)(bytes + (walker_opaque(lead) & (HEAP_OBJECT_MAX_BYTES - 8)));
    uint32_t instruction = (uint32_t)(*pair >> address % sizeof(*pair) * 8);

    return luajit_is_call(instruction) ? ((uint8_t)(instruction >> 8) + 2) * (int)LUAJIT_SLOT_BYTES
                                       : 0;
}
