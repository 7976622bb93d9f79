/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Where a threaded Perl keeps what a stack is made of. scripts/perl-layout checks all that is fixed
 * here against each version's headers. */
#pragma once

#include "abi/runtime.h"
#include "abi/thread_local.h"

/* An SV's head. */
struct __attribute__((may_alias)) perl_value {
    uint64_t body;
    uint32_t references;
    uint32_t flags; /* its type is in the lowest byte */
    uint64_t array;
};

#define PERL_TYPE_GLOB 9
#define PERL_TYPE_HASH 12
#define PERL_TYPE_SUB 13

/* A PERL_SI. Calls from C for sorting, overloading, magic and destructors each push another. */
struct __attribute__((may_alias)) perl_stack {
    uint64_t values;
    uint64_t contexts;
    uint64_t outer;
    uint64_t inner;
    int32_t top; /* the index of the innermost context, or -1 */
    int32_t capacity;
};

/* A PERL_CONTEXT starts with its type, and flags that depend on the type. */
#define PERL_CONTEXT_MAX_BYTES 256
#define PERL_CONTEXT_TYPE_BITS 0xf
#define PERL_CONTEXT_SORT 0
#define PERL_CONTEXT_SUB 9
#define PERL_CONTEXT_FORMAT 10
#define PERL_CONTEXT_EVAL 11
#define PERL_CONTEXT_DEFER 13
#define PERL_SUB_IS_MULTICALL 0x10 /* it stays pushed between the calls that C makes */
#define PERL_SUB_IS_IN_REGEX 0x40  /* it runs a code block of a regular expression */
#define PERL_SUB_IS_FAKE 0x80      /* and that block is a part of the sub that is matching */
#define PERL_EVAL_IS_REAL 0x20     /* of a string or a file, and not of a block */

/* A real eval's context has its CV this far past where a sub's has. */
#define PERL_EVAL_SUB_DISTANCE 16

/* A CV's body. */
struct __attribute__((may_alias)) perl_sub {
    uint64_t unused[4];
    uint64_t stash;
    uint64_t start;
    uint64_t root;
    uint64_t glob; /* with PERL_CV_NAMED, its name's HEK */
    uint64_t file;
    uint64_t pads;
    uint64_t outside;
    uint32_t sequence; /* the compiler's count of scopes when it met the sub */
    uint32_t flags;
    int32_t depth; /* how many of its calls are running */
    uint32_t padding;
};

#define PERL_CV_CLONED 0x40
#define PERL_CV_ANON 0x80
#define PERL_CV_UNIQUE 0x100 /* BEGIN and its kin, which are freed once they have run */
#define PERL_CV_OWNS_GLOB 0x400
#define PERL_CV_NAMED 0x8000
#define PERL_CV_LEXICAL 0x10000

/* An op. The members from `line` on are those of a COP, which starts a statement. */
struct __attribute__((may_alias)) perl_op {
    uint64_t next;
    uint64_t sibling_or_parent;
    uint64_t function;
    uint64_t former_type; /* of one that the optimizer has made a null op */
    uint16_t type;
    uint8_t flags;
    uint8_t private_flags;
    uint32_t line;
    uint64_t first; /* its first child, in an op that has children */
    uint64_t file;
    uint32_t hints;
    uint32_t sequence;
};

#define PERL_OP_TYPE_BITS 0x1ff
#define PERL_OP_HAS_CHILDREN 4

/* Offsets in the bodies of a glob and of a hash, and in a HEK, which is a shared string. */
#define PERL_GLOB_NAME 32
#define PERL_GLOB_STASH 40
#define PERL_HASH_MAX 24
#define PERL_KEY_HASH 0
#define PERL_KEY_LEN 4
#define PERL_KEY_TEXT 8
#define PERL_HASH_HAS_NAME 0x2000000
#define PERL_KEY_IS_UTF8 1

/* The offsets that move between versions. */
struct perl_offsets {
    uint16_t statement; /* in an interpreter: the running COP */
    uint16_t stack;     /* its innermost struct perl_stack */
    uint16_t jump;      /* its innermost JMPENV, which lies on the native stack */
    uint16_t context_bytes;
    uint16_t context_caller; /* the COP that was running when it was pushed */
    uint16_t context_return; /* the op to return to; 0 for a return to C */
    uint16_t context_sub;
    uint16_t context_depth; /* the sub's, before this call */
};

/* One read takes in an interpreter's three members. */
#define PERL_INTERPRETER_READ_BYTES 1024

struct perl_layout {
    struct thread_local interpreter; /* with an offset of 0 and no entry, it is not known */
    uint64_t first_interpreter;
    uint64_t interpreter_bytes;
    struct perl_offsets offsets;
};
_Static_assert(sizeof(struct perl_layout) <= 8 * RUNTIME_LAYOUT_WORDS, "the layout fits");

/* A frame's `detail` is its running COP, or 0. */
enum perl_kind {
    PERL_KIND_SUB,  /* `object` is a CV, and `check` its sequence number */
    PERL_KIND_GLOB, /* for a CV that may soon be freed: `object` is its glob */
    PERL_KIND_EVAL,
    PERL_KIND_MAIN, /* `object` is the interpreter. In these three, `check` is the COP's number. */
    PERL_KIND_MARK, /* no frame: C has called a block */
};

/* Sub::Util's set_subname makes a glob that is freed with its sub, and the next may take its place.
 * So a frame has a tag of the name, which is never 0, above such a glob's address. */
#define PERL_TAG_SHIFT 48
#define PERL_NAME_TAG(stash, hash)                                                                 \
    ((((stash) ^ (hash)) * 0x9e3779b97f4a7c15ULL) >> PERL_TAG_SHIFT | 1)

/* With RUNTIME_FRAME_IS_ENTRY: it is also there while C is between two calls of it. */
#define PERL_FRAME_MAY_REST 0x08
