/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads the calls on a Lua stack. */
#pragma once

#include "runtime/luajit/state.h"

INLINE bool luajit_stack_holds(const struct luajit_thread *thread, uint64_t base)
{
    /* The first two slots are a dummy call, and a few spare ones follow the end. */
    return base >= thread->stack + 4 * LUAJIT_SLOT_BYTES &&
           base <= thread->stack_end + 8 * LUAJIT_SLOT_BYTES && base % LUAJIT_SLOT_BYTES == 0;
}

/* `count` slots that end at `base`, or NULL. */
INLINE const uint64_t *luajit_slots_below(struct walk_home *home, uint64_t base, uint64_t count)
{
    return luajit_view(home, base - count * LUAJIT_SLOT_BYTES, count * LUAJIT_SLOT_BYTES);
}

INLINE int luajit_load_prototype(struct walk_home *home, uint64_t address)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    const struct luajit_prototype *prototype = luajit_view(home, address, sizeof(*prototype));

    if (!prototype || prototype->type != LUAJIT_PROTOTYPE)
        return LUAJIT_NO_CALL;

    uint64_t shape = luajit_prototype_shape(prototype);
    uint64_t chunk_name = prototype->chunk_name;

    scratch->call.size = prototype->instruction_count;
    if (chunk_name != scratch->chunk_name) {
        const struct luajit_string *string = luajit_view(home, chunk_name, sizeof(*string));

        if (!string)
            return LUAJIT_NO_CALL;
        scratch->chunk_name = chunk_name;
        scratch->chunk_mark = luajit_string_mark(string);
    }
    scratch->call.object = address;
    scratch->call.check = luajit_prototype_mark(shape, scratch->chunk_mark);
    return LUAJIT_LUA_CALL;
}

/* Fills in the scratch space's `call`, and returns its kind. */
INLINE int luajit_read_call(struct walk_home *home, uint64_t base)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    const uint64_t *slots =
        luajit_stack_holds(&scratch->thread, base) ? luajit_slots_below(home, base, 2) : 0;

    if (!slots)
        return LUAJIT_NO_CALL;
    scratch->call.link = slots[1];
    if (luajit_object(slots[0], LUAJIT_THREAD) == scratch->thread_address)
        return LUAJIT_DUMMY_CALL;

    uint64_t address = luajit_object(slots[0], LUAJIT_CLOSURE);
    const struct luajit_closure *closure = luajit_view(home, address, sizeof(*closure));

    if (!closure || closure->type != LUAJIT_CLOSURE)
        return LUAJIT_NO_CALL;
    if (closure->id == LUAJIT_ID_LUA)
        return luajit_load_prototype(home, closure->bytecode - sizeof(struct luajit_prototype));

    struct runtime_frame frame = luajit_c_frame(0, address, closure);

    scratch->call.object = frame.object;
    scratch->call.check = frame.check;
    scratch->call.size = closure->id;
    scratch->call.upvalue_count = luajit_marked_upvalues(closure);
    return LUAJIT_C_CALL;
}

WALKER_ROUTINE(luajit_load_call, uint64_t base)
{
    WALKER_ENTER(LUAJIT_NO_CALL);
    return luajit_read_call(home, base);
}

/* Completes the `check` of a C function's call. Returns false where an upvalue cannot be read. */
WALKER_ROUTINE(luajit_mark_upvalues, uint64_t count)
{
    WALKER_ENTER(false);

    struct luajit_call *call = &luajit_scratch(home)->call;
#ifdef __bpf__
#pragma clang loop unroll(disable)
#endif
    for (uint64_t i = 0; i < LUAJIT_MARKED_UPVALUES && i < walker_opaque(count); i++) {
        const uint64_t *slot = luajit_view(
            home, call->object + sizeof(struct luajit_closure) + i * sizeof(*slot), sizeof(*slot));

        if (!slot)
            return false;

        uint64_t value = *slot;
        uint64_t string = luajit_object(value, LUAJIT_STRING);

        call->check = luajit_add_upvalue(
            call->check, value,
            string ? luajit_view(home, string, sizeof(struct luajit_string)) : 0);
    }
    return true;
}

/* In a Lua function's call; 0 where `pc`, which points past an instruction, is not in it. */
INLINE uint64_t luajit_position(const struct luajit_call *call, uint64_t pc)
{
    uint64_t position =
        (pc - call->object - sizeof(struct luajit_prototype)) / LUAJIT_INSTRUCTION_BYTES;

    return position <= call->size && luajit_link_is_pc(pc) ? position : 0;
}

/* How far a call's base lies above its caller's, by the instruction before `pc`; 0 if that is no
 * call. */
INLINE uint32_t luajit_read_distance(struct walk_home *home, uint64_t pc)
{
    uint64_t address = pc - LUAJIT_INSTRUCTION_BYTES;
    const uint64_t *pair = luajit_view(home, address & -(uint64_t)sizeof(*pair), sizeof(*pair));

    if (!pair || !luajit_link_is_pc(pc))
        return 0;

    uint32_t instruction = (uint32_t)(*pair >> address % sizeof(*pair) * 8);

    return luajit_is_call(instruction) ? ((uint8_t)(instruction >> 8) + 2) * (int)LUAJIT_SLOT_BYTES
                                       : 0;
}

WALKER_ROUTINE(luajit_call_distance, uint64_t pc)
{
    WALKER_ENTER(0);
    return (int)luajit_read_distance(home, pc);
}
