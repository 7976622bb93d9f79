/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* LuaJIT 2.1's objects with 64-bit references (GC64), from lj_obj.h and lj_frame.h, and the frames
 * that the walker makes of them.
 *
 * A *thread* is a coroutine, a lua_State, with a Lua stack of its own. A call's *base* is its first
 * slot there; the function and the *link* to the caller lie in the two slots below. An *entry* is
 * the native frame that the interpreter makes each time C calls it, LuaJIT's "cframe". All the Lua
 * calls up to the next entry run in that one frame, and a trace only extends it. */
#pragma once

#include "abi/runtime.h"
#include "arch/arch.h"

#if ARCH_HAS_LINK_REGISTER
#include "runtime/luajit/arm64.h"
#else
#include "runtime/luajit/x86_64.h"
#endif

#define LUAJIT_VIEW __attribute__((may_alias))

#define LUAJIT_ADDRESS_BITS 47
#define LUAJIT_SLOT_BYTES sizeof(uint64_t)
#define LUAJIT_INSTRUCTION_BYTES sizeof(uint32_t)

/* In the global state. The offsets of its later members vary. */
#define LUAJIT_GLOBAL_ACTIVITY 184
#define LUAJIT_GLOBAL_MAIN_THREAD 192
#define LUAJIT_GLOBAL_REGISTRY 272
#define LUAJIT_GLOBAL_TAIL_BYTES 256 /* from the activity, past the trace's base */
#define LUAJIT_INTERPRETING (-1)
#define LUAJIT_IN_C_FUNCTION (-2)

enum luajit_type {
    LUAJIT_STRING = 4,
    LUAJIT_UPVALUE,
    LUAJIT_THREAD,
    LUAJIT_PROTOTYPE,
    LUAJIT_CLOSURE,
    LUAJIT_TRACE,
    LUAJIT_TABLE = 11,
    LUAJIT_USERDATA,
};

/* The low bits of a link. Above them is the distance to the caller's base, but a link whose low two
 * bits are clear is the address of the caller's next instruction. */
enum luajit_link {
    LUAJIT_LINK_C = 1,        /* also with the third bit */
    LUAJIT_LINK_CONTINUATION, /* a metamethod's, or an FFI callback's */
    LUAJIT_LINK_VARARG,       /* to the same call, whose fixed arguments were copied up */
    LUAJIT_LINK_PCALL = 6,    /* also with the first bit */
};
#define LUAJIT_LINK_BITS 7
#define LUAJIT_CALLBACK_CONTINUATION 1

enum luajit_opcode {
    LUAJIT_OP_USETV = 46,
    LUAJIT_OP_FNEW = 51,
    LUAJIT_OP_GSET = 55,
    LUAJIT_OP_TSETV = 60,
    LUAJIT_OP_TSETS,
    LUAJIT_OP_CALLM = 65,
    LUAJIT_OP_ITERC = 69, /* the last that calls */
};

struct LUAJIT_VIEW luajit_string {
    uint64_t next;
    uint8_t marked, type, unused[2];
    uint32_t id;
    uint32_t hash;
    uint32_t len;
};

struct LUAJIT_VIEW luajit_thread {
    uint64_t next;
    uint8_t marked, type, unused[6];
    uint64_t global;
    uint64_t gray_list;
    uint64_t base; /* as it was last saved */
    uint64_t top;
    uint64_t stack_end;
    uint64_t stack;
    uint64_t open_upvalues;
    uint64_t globals;
    uint64_t entry; /* the innermost, with two flags in its low bits; 0 unless it runs */
};

#define LUAJIT_ID_LUA 0
#define LUAJIT_ID_C 1 /* a higher one is a builtin's */

struct LUAJIT_VIEW luajit_closure {
    uint64_t next;
    uint8_t marked, type, id, upvalue_count, unused[4];
    uint64_t globals;
    uint64_t gray_list;
    uint64_t bytecode;
    uint64_t c_function; /* a Lua function's upvalues start here, if it has any */
};

/* Its bytecode follows it. */
struct LUAJIT_VIEW luajit_prototype {
    uint64_t next;
    uint8_t marked, type, parameter_count, frame_slots;
    uint32_t instruction_count;
    uint64_t unused;
    uint64_t gray_list;
    uint64_t constants; /* the objects among them lie below this address */
    uint64_t upvalues;
    uint32_t object_count;
    uint32_t number_count;
    uint32_t size_bytes; /* with all of its arrays */
    uint8_t upvalue_count, flags, trace[2];
    uint64_t chunk_name;
    uint32_t first_line;
    uint32_t line_count;
    uint64_t lines; /* these three are 0 in stripped bytecode */
    uint64_t upvalue_names;
    uint64_t variables;
};
ASSERT_SIZE(struct luajit_prototype, 104);

struct luajit_code {
    uint64_t start;
    uint64_t len;
};

struct LUAJIT_VIEW luajit_layout {
    struct luajit_code interpreter; /* the assembly that runs in an entry */
    struct luajit_code trace_exit;  /* its part that has a trace's registers on the stack */
    struct luajit_code routines;    /* the next part, mostly leaves that C and traces call too */
    uint32_t register_to_global;    /* LUAJIT_GLOBAL_REGISTER is this far above the global state */

    /* Offsets in the global state. The running thread is just before the first. */
    uint32_t trace_base;
    uint32_t traces;
    uint32_t padding;
};

enum luajit_frame_kind {
    /* object: the prototype. detail: luajit_detail. check: luajit_prototype_mark. */
    LUAJIT_FRAME_LUA,

    /* The same, for the function in which a trace began. The trace may be in one of its callees. */
    LUAJIT_FRAME_TRACED,

    /* A C function or a builtin; see luajit_c_frame. Its id stands for the position. */
    LUAJIT_FRAME_C,

    /* The rest have no names of their own, and `place` takes them out. This one follows the frames
     * of an entry. object: the entry's return address. detail: an enum luajit_ending. */
    LUAJIT_FRAME_ENTRY,

    /* These come from the native walk. A trace's frame takes the place of the TRACED one.
     * object: luajit_trace_object. detail: the machine instruction. check: luajit_trace_mark. */
    LUAJIT_FRAME_TRACE,

    /* The innermost entry's frames were read from a base that was out of date. */
    LUAJIT_FRAME_STALE,

    /* The interpreter's code at its depth is no listed entry. It is a routine with no frame, or
     * an error has already taken the entry off its thread. */
    LUAJIT_FRAME_UNLISTED,
};

enum luajit_ending {
    LUAJIT_ENDS_WHOLE,
    LUAJIT_ENDS_EARLY,
    LUAJIT_ENDS_ASTRAY, /* the Lua stack and the entries disagree */
};

#define LUAJIT_POSITION_BITS 20
#define LUAJIT_POSITION_LIMIT (1U << LUAJIT_POSITION_BITS)

/* `position` counts the instructions up to and including the one that runs, or is 0 for unknown. */
INLINE uint64_t luajit_detail(uint64_t global, uint64_t position)
{
    return global / LUAJIT_SLOT_BYTES << LUAJIT_POSITION_BITS |
           (position < LUAJIT_POSITION_LIMIT ? position : 0);
}

INLINE uint64_t luajit_detail_global(uint64_t detail)
{
    return (detail >> LUAJIT_POSITION_BITS) * LUAJIT_SLOT_BYTES;
}

INLINE bool luajit_code_holds(const struct luajit_code *code, uint64_t address)
{
    return address - code->start < code->len;
}

INLINE bool luajit_may_be_object(uint64_t address)
{
    return address >= ARCH_PAGE_BYTES && !(address >> LUAJIT_ADDRESS_BITS) &&
           address % LUAJIT_SLOT_BYTES == 0;
}

/* The object in a slot if it has that type, or else 0. */
INLINE uint64_t luajit_object(uint64_t slot, enum luajit_type type)
{
    return ~slot >> LUAJIT_ADDRESS_BITS == type ? slot & ((1ULL << LUAJIT_ADDRESS_BITS) - 1) : 0;
}

INLINE bool luajit_link_is_pc(uint64_t link)
{
    return link % LUAJIT_INSTRUCTION_BYTES == 0;
}

INLINE bool luajit_is_call(uint32_t instruction)
{
    return (uint8_t)instruction >= LUAJIT_OP_CALLM && (uint8_t)instruction <= LUAJIT_OP_ITERC;
}

INLINE uint64_t luajit_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

/* Each new string gets another id, also where it has the text and the address of an earlier one. */
INLINE uint64_t luajit_string_mark(const struct luajit_string *string)
{
    return luajit_mix(0, (uint64_t)string->id << 32 | string->hash);
}

INLINE uint64_t luajit_prototype_shape(const struct luajit_prototype *prototype)
{
    uint64_t lines = (uint64_t)prototype->first_line << 32 | prototype->line_count;
    uint64_t sizes = (uint64_t)prototype->instruction_count << 32 | prototype->size_bytes;

    return luajit_mix(0, lines) ^ sizes;
}

INLINE uint32_t luajit_prototype_mark(uint64_t shape, uint64_t chunk_mark)
{
    return (uint32_t)luajit_mix(chunk_mark, shape);
}

/* A builtin is known by its id alone. A binding may give many closures one C function, and tell
 * them apart by their upvalues: the caller adds those to `check`, by luajit_add_upvalue. */
INLINE struct runtime_frame luajit_c_frame(uint64_t global, uint64_t address,
                                           const struct luajit_closure *closure)
{
    struct runtime_frame frame = {.detail = luajit_detail(global, closure->id),
                                  .kind = LUAJIT_FRAME_C};

    if (closure->id == LUAJIT_ID_C) {
        frame.object = closure->upvalue_count ? address : closure->c_function;
        frame.check = (uint32_t)luajit_mix(0, closure->c_function);
    }
    return frame;
}

/* A C closure's upvalues follow its function. */
#define LUAJIT_MARKED_UPVALUES 8

INLINE uint64_t luajit_marked_upvalues(const struct luajit_closure *closure)
{
    if (closure->id != LUAJIT_ID_C)
        return 0;
    return closure->upvalue_count < LUAJIT_MARKED_UPVALUES ? closure->upvalue_count
                                                           : LUAJIT_MARKED_UPVALUES;
}

/* `string` is NULL unless the value is one. */
INLINE uint32_t luajit_add_upvalue(uint32_t check, uint64_t value,
                                   const struct luajit_string *string)
{
    return (uint32_t)luajit_mix(luajit_mix(0, check), string ? luajit_string_mark(string) : value);
}

/* After a flush, a trace may get the address and the very code of one that had other callees.
 * LuaJIT counts no flushes, but each unmaps the traces' code. So the process's count of unmaps goes
 * into the bits above the address of the global state. */
INLINE uint64_t luajit_trace_object(uint64_t global, uint64_t unmap_count)
{
    return global | unmap_count << LUAJIT_ADDRESS_BITS;
}

INLINE uint64_t luajit_trace_global(const struct runtime_frame *frame)
{
    return frame->object & ((1ULL << LUAJIT_ADDRESS_BITS) - 1);
}

/* `code` is the aligned word that holds the instruction, and `function_mark` the TRACED frame's. */
INLINE uint32_t luajit_trace_mark(uint64_t code, uint32_t function_mark)
{
    return (uint32_t)luajit_mix(0, code) << 16 | (uint16_t)function_mark;
}
