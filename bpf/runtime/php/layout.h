/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The Zend engine's structures, and how a frame says which function it is.
 *
 * A server hands one request's memory to the next, so an address says nothing about a function. A
 * frame therefore carries a mark, made at the time of the sample from the contents of the names. */
#pragma once

#include "abi/runtime.h"
#include "abi/thread_local.h"

/* What PHP 7.4 and 8 share. scripts/php-layout checks each of these against a version's headers,
 * and userspace/runtime/php/witness.c checks the offsets against the code of each file. */
#define PHP_INTERNAL_FUNCTION 1
#define PHP_USER_FUNCTION 2
#define PHP_CALL_TOP (1u << 17)
#define PHP_VM_KIND_HYBRID 4
#define PHP_CLASS_NAME 8
#define PHP_OP_BYTES 32
#define PHP_OP_LINE 24
#define PHP_RESERVED_SLOTS 6
#define PHP_FUNCTION_MAX_BYTES 256

/* Where a thread's resources have its pthread_t. No header declares their struct. */
#define PHP_RESOURCES_THREAD 16

/* These are laid over bytes that were read. */
#define PHP_VIEW __attribute__((may_alias))

struct PHP_VIEW php_call {
    uint64_t opline;
    uint64_t pending_call;
    uint64_t return_value;
    uint64_t function;
    uint64_t object;
    uint32_t info;
    uint32_t argument_count;
    uint64_t caller;
};

struct PHP_VIEW php_function {
    uint8_t type;
    uint8_t argument_flags[3];
    uint32_t flags;
    uint64_t name;
    uint64_t scope;
    uint64_t prototype;
    uint32_t argument_count;
    uint32_t required_count;
};

/* The part of a user function that says where it is from. */
struct PHP_VIEW php_source {
    uint64_t file;
    uint32_t first_line;
    uint32_t last_line;
};

struct php_string {
    uint64_t header;
    uint64_t hash; /* 0 until something needs it */
    uint64_t len;
};

/* The start of sapi_module, by which a server tells PHP how to work with it. */
struct PHP_VIEW php_server_module {
    uint64_t name;
    uint64_t other_members[17];
    uint64_t get_request_time;
};

struct php_code {
    uint64_t start;
    uint64_t len;
};

INLINE bool php_code_holds(const struct php_code *code, uint64_t address)
{
    return address - code->start < code->len;
}

/* Where a stack that waits for a fiber has these, from its saved stack pointer. */
struct php_saved_registers {
    uint8_t return_address;
    uint8_t fp;
    uint8_t extra;
    uint8_t caller_sp;
};

#define PHP_LOOP_CALLERS 3

struct PHP_VIEW php_layout {
    /* In a thread-safe build, `globals` counts from what the variable `resources` points to. */
    uint64_t globals;
    struct thread_local resources;
    uint8_t is_thread_safe;

    /* The address of the time at which the request began, counted as `globals` is; or 0. */
    uint64_t request_time;
    uint64_t server_module; /* the address of a struct php_server_module */

    struct php_code engine;

    /* An address past the prologue of the interpreter's loop, or 0; where its return address lies
     * from the stack or frame pointer there; and the functions that call it. */
    uint64_t loop_body;
    uint32_t loop_return_offset;
    uint8_t loop_has_frame_pointer;
    uint8_t loop_has_registers; /* for the running call and its instruction */
    struct php_code loop_callers[PHP_LOOP_CALLERS];

    /* The root of a fiber's native stack, or nothing where a walk cannot go on from there; and the
     * function in which its resumer waits. */
    struct php_code fiber_start;
    struct php_code fiber_switch;
    struct php_saved_registers saved;

    /* The flags of a function that may be freed before its request ends. */
    uint32_t transient_flags;

    /* The offsets that differ between versions. */
    uint16_t server_time; /* less the size of a struct stat, which comes before it */
    uint16_t globals_bailout;
    uint16_t globals_call;
    uint16_t function_op_count;
    uint16_t function_ops;
    uint16_t function_source;
    uint16_t function_reserved;
    uint16_t generator_call;
    uint16_t generator_parent;
    uint16_t generator_placeholder;

    /* 0 before there were fibers. The last two are from a fiber's context. */
    uint16_t globals_context;
    uint16_t context_resumer;
    uint16_t context_first_call;
};

/* The bits of a frame's flags that are PHP's own. */
enum {
    PHP_FRAME_IS_INTERNAL = 0x08,
    PHP_FRAME_IS_CALLED_BY_C = 0x10, /* an internal function, by zend_call_function */
    PHP_FRAME_WAITS = 0x20,          /* a generator, in `yield from` */
    PHP_FRAME_IS_IN_REGISTER = 0x40, /* the innermost user function, and the loop is running it */
};

/* The bits of a frame's kind. A worker has no page of opcache's shared memory mapped until it uses
 * it, and BPF cannot fault one in. What could not be read is marked by its address. */
enum {
    PHP_NAME_BY_ADDRESS = 1,
    PHP_SCOPE_BY_ADDRESS = 2,
    PHP_FILE_BY_ADDRESS = 4,
    PHP_FUNCTION_UNREAD = 8,
};

/* A string with no hash is marked by this much of its start, and of its end. */
#define PHP_CHUNK_WORDS 5
#define PHP_CHUNK_BYTES (PHP_CHUNK_WORDS * sizeof(uint64_t))

INLINE uint64_t php_mix(uint64_t mark, uint64_t value)
{
    mark = (mark ^ value) * 0x9e3779b97f4a7c15;
    return mark ^ mark >> 32;
}

INLINE uint64_t php_mix_chunk(uint64_t mark, const uint64_t words[PHP_CHUNK_WORDS], uint64_t len)
{
    for (uint64_t i = 0; i < PHP_CHUNK_WORDS; i++) {
        if (len < (i + 1) * 8)
            return php_mix(mark, words[i] & ((1ULL << len % 8 * 8) - 1));
        mark = php_mix(mark, words[i]);
    }
    return mark;
}

INLINE uint64_t php_function_mark(uint64_t name, uint64_t scope, uint64_t file, uint32_t first_line,
                                  uint32_t last_line)
{
    return php_mix(php_mix(php_mix(php_mix(1, name), scope), file),
                   (uint64_t)last_line << 32 | first_line);
}

INLINE struct runtime_frame php_frame(uint64_t function, uint64_t mark, uint8_t kind, uint32_t line)
{
    return (struct runtime_frame){.object = function,
                                  .detail = mark >> 32 << 32 | line,
                                  .check = (uint32_t)mark,
                                  .kind = kind};
}

INLINE uint64_t php_frame_mark(const struct runtime_frame *frame)
{
    return frame->detail >> 32 << 32 | frame->check;
}

INLINE uint32_t php_frame_line(const struct runtime_frame *frame)
{
    return (uint32_t)frame->detail;
}
