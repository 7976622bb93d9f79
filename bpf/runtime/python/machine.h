/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the walk of CPython has to know about each architecture. */
#pragma once

#include "arch/arch.h"

/* The code of a trampoline of `-X perf`, from its call on. */
enum python_trampoline {
    PYTHON_TRAMPOLINE_NONE,
    PYTHON_TRAMPOLINE_FRAMED,
    PYTHON_TRAMPOLINE_BARE, /* it keeps no frame pointer, and has one word of padding */
};

#if ARCH_HAS_LINK_REGISTER

/* A pthread_t is the address of the C library's record of a thread, which ends at the thread
 * pointer. Its size varies, but is well under this. Threads' records are a stack apart. */
#define PYTHON_PTHREAD_MAX_BYTES 4096
#define PYTHON_THREAD_LOCALS_DIRECTION 1
#define PYTHON_CALL_BYTES 4

INLINE enum python_trampoline python_trampoline_of(uint64_t code)
{
    /* blr x3; ldp x29, x30, [sp], #16 */
    return code == 0xa8c17bfdd63f0060ULL ? PYTHON_TRAMPOLINE_FRAMED : PYTHON_TRAMPOLINE_NONE;
}

#else

/* A pthread_t is the thread pointer. */
#define PYTHON_PTHREAD_MAX_BYTES 0
#define PYTHON_THREAD_LOCALS_DIRECTION (-1)
#define PYTHON_CALL_BYTES 2

INLINE enum python_trampoline python_trampoline_of(uint64_t code)
{
    /* call *%rcx; add $8, %rsp; ret */
    if (code << 8 == 0xc308c48348d1ffULL << 8)
        return PYTHON_TRAMPOLINE_BARE;
    /* call *%rcx; pop %rbp; ret */
    return (uint32_t)code == 0xc35dd1ffU ? PYTHON_TRAMPOLINE_FRAMED : PYTHON_TRAMPOLINE_NONE;
}

#endif

INLINE bool python_is_thread(uint64_t pthread, uint64_t thread_pointer)
{
    return thread_pointer - pthread <= PYTHON_PTHREAD_MAX_BYTES;
}
