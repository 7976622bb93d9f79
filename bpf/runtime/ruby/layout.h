/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What Ruby's walker and the code that names its frames share.
 *
 * Each fiber, and so each thread, has an execution context with a VM stack. Local variables grow up
 * from its start, and control frames down from its end. A frame points to its environment, and to
 * its iseq, which is the bytecode of one method, block or file. The environment holds the frame's
 * flags, and leads to the method entry, which has the method's class. */
#pragma once

#include "abi/runtime.h"
#include "abi/thread_local.h"

#define RUBY_VIEW __attribute__((may_alias))

#define RUBY_MAX_CONTEXT_SLOTS 64

struct RUBY_VIEW ruby_layout {
    /* One of so many thread-local words points to the thread's execution context. */
    struct thread_local context_slots;
    uint64_t context_slot_count;

    uint64_t engine_start; /* the code of the file that holds Ruby */
    uint64_t engine_bytes;

    /* Addresses, all 0 where the garbage collector's state was not found. */
    uint64_t collector_flags;
    uint64_t ractor_count;
    uint64_t running_context; /* where the main Ractor notes the context that has its lock */

    uint32_t collecting_mask;
    uint16_t frame_bytes;
    uint16_t context_machine; /* the offset of a struct ruby_machine_stack */
    uint64_t has_small_slots; /* as in struct ruby_release */
};

#define RUBY_CONTEXT_BYTES 256

struct RUBY_VIEW ruby_context {
    uint64_t vm_stack;
    uint64_t vm_stack_words;
    uint64_t frame;
    uint64_t jump_buffer;
    uint64_t interrupts;
    uint64_t fiber;
    uint64_t thread;
};

struct RUBY_VIEW ruby_machine_stack {
    uint64_t top;
    uint64_t saved_sp;
    uint64_t max_bytes;
};

#define RUBY_FRAME_MAX_BYTES 64

/* The start of a control frame. Its last word is where YJIT's code returns to, or 0. */
struct RUBY_VIEW ruby_control_frame {
    uint64_t pc;
    uint64_t sp;
    uint64_t iseq;
    uint64_t self;
    uint64_t environment;
};

/* A pointer to an environment points to its `flags`. */
struct RUBY_VIEW ruby_environment {
    uint64_t scope; /* a method entry, special variables, a lexical scope, or 0 */
    uint64_t outer; /* in a block's: the enclosing environment, with a tag in its low bits */
    uint64_t flags;
};

#define RUBY_ENVIRONMENT_BIAS (2 * sizeof(uint64_t))

enum ruby_environment_flag {
    RUBY_ENVIRONMENT_IS_OUTERMOST = 0x02,
    RUBY_FRAME_FINISHES = 0x20, /* vm_exec was called for this frame, and returns with it */
    RUBY_FRAME_IS_DEFINED_METHOD = 0x40,

    RUBY_MAGIC_MASK = 0x7fff0001,
    RUBY_MAGIC_METHOD = 0x11110001,
    RUBY_MAGIC_BLOCK = 0x22220001,
    RUBY_MAGIC_CLASS = 0x33330001,
    RUBY_MAGIC_TOP = 0x44440001,
    RUBY_MAGIC_C_METHOD = 0x55550001,
    RUBY_MAGIC_C_BLOCK = 0x66660001,
    RUBY_MAGIC_EVAL = 0x77770001,
    RUBY_MAGIC_RESCUE = 0x78880001,
    RUBY_MAGIC_DUMMY = 0x79990001,
};

/* The VM's own objects have these in their first word. */
enum ruby_memo {
    RUBY_MEMO_MASK = 0xf01f,
    RUBY_MEMO_SPECIAL_VARIABLES = 0x201a,
    RUBY_MEMO_METHOD = 0x601a,
    RUBY_MEMO_ISEQ = 0x701a,
};

struct RUBY_VIEW ruby_method {
    uint64_t flags;
    uint64_t defined_class; /* special variables have here the scope whose place they took */
    uint64_t definition;
    uint64_t called_id;
    uint64_t owner;
};

struct RUBY_VIEW ruby_definition {
    uint64_t flags;
    uint64_t code; /* the iseq, or the C function */
    uint64_t more[2];
    uint64_t id;     /* its name, which an alias does not change */
    uint64_t serial; /* which no other definition of the process ever has */
};

struct RUBY_VIEW ruby_iseq {
    uint64_t flags;
    uint64_t wrapper;
    uint64_t body;
};

/* The start of an iseq's body. */
struct RUBY_VIEW ruby_body {
    uint32_t type;
    uint32_t code_words;
    uint64_t code;
    uint64_t parameters[6];
    uint64_t path;
    uint64_t base_label;
    uint64_t label;
    uint64_t first_line; /* a Fixnum in 3.1, and then an int */
};

enum ruby_type {
    RUBY_TYPE_CLASS = 2,
    RUBY_TYPE_MODULE = 3,
    RUBY_TYPE_STRING = 5,
    RUBY_TYPE_ARRAY = 7,
    RUBY_TYPE_MASK = 0x1f,
};

/* A string with this flag has its bytes elsewhere, and an array with it has them inside. */
#define RUBY_FLAG_EMBEDDING 0x2000

/* The least that any object has. */
struct RUBY_VIEW ruby_object {
    uint64_t flags;
    uint64_t class;
    uint64_t words[3];
};

struct ruby_text {
    uint64_t address;
    uint64_t len;
};

INLINE struct ruby_text ruby_string_text(const struct ruby_object *string, uint64_t address,
                                         bool has_small_slots)
{
    if (string->flags & RUBY_FLAG_EMBEDDING)
        return (struct ruby_text){string->words[1], string->words[0]};
    if (has_small_slots)
        return (struct ruby_text){address + 2 * sizeof(uint64_t), string->flags >> 14 & 0x1f};
    return (struct ruby_text){address + 3 * sizeof(uint64_t), string->words[0]};
}

enum ruby_frame_kind {
    RUBY_KIND_METHOD = 1, /* `object` is the method entry, and `detail` the pc or 0 */
    RUBY_KIND_C_METHOD,   /* `object` is the method entry */
    RUBY_KIND_CODE,       /* `object` is the iseq, and `detail` comes from ruby_code_detail */
    RUBY_KIND_COLLECTOR,
    RUBY_KIND_ROOT, /* no frame: the native one at its depth is at the top of a coroutine's stack */
    RUBY_KIND_MASK = 0x0f,

    RUBY_KIND_IS_COMPILED = 0x10,
    RUBY_KIND_IS_RUNNING = 0x20,
    RUBY_KIND_IS_DEFINED_METHOD = 0x40, /* a block that define_method has made a method */
    RUBY_KIND_HAS_TEXT_MARK = 0x80,     /* `check` covers the texts of the label and the path */
};

#define RUBY_METHOD_BITS 48
#define RUBY_METHOD_MASK ((1ULL << RUBY_METHOD_BITS) - 1)

/* The method entry or 0, and above it one more than the pc's index in the code, or 0. */
INLINE uint64_t ruby_code_detail(uint64_t method, uint64_t position)
{
    return (method & RUBY_METHOD_MASK) |
           (position >> (64 - RUBY_METHOD_BITS) ? 0 : position << RUBY_METHOD_BITS);
}

INLINE uint64_t ruby_mix(uint64_t mark, uint64_t word)
{
    mark = (mark ^ word) * 0x9e3779b97f4a7c15ULL;
    return mark ^ mark >> 32;
}

/* A frame's `check` is made of these two. `serial` is that of the method's definition. */
INLINE uint64_t ruby_method_mark(const struct ruby_method *method, uint64_t serial)
{
    return ruby_mix(ruby_mix(serial << 32, method->called_id), method->owner);
}

INLINE uint64_t ruby_body_mark(uint64_t mark, const struct ruby_body *body)
{
    mark = ruby_mix(ruby_mix(ruby_mix(mark, body->code), body->path), body->label);
    return ruby_mix(mark, body->first_line << 32 | body->code_words);
}

/* A text is marked by its length and this much of its end, where a path has the file's name. */
#define RUBY_TAIL_WORDS 8
#define RUBY_TAIL_BYTES (RUBY_TAIL_WORDS * sizeof(uint64_t))

/* `tail` is filled up with zeros. */
INLINE uint64_t ruby_text_mark(uint64_t len, const uint64_t tail[RUBY_TAIL_WORDS])
{
    for (int i = 0; i < RUBY_TAIL_WORDS; i++)
        len = ruby_mix(len, tail[i]);
    return len;
}
