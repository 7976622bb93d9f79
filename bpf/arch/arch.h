/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Picks the architecture, for BPF and for userspace. */
#pragma once

#include "abi/types.h"

/* The smallest page. Reads and copies go by it, which is also right where pages are larger. */
#define ARCH_PAGE_BYTES 4096

/* The registers that a walk carries from frame to frame. */
struct frame_registers {
    uint64_t ip;
    uint64_t sp;
    uint64_t fp;
    uint64_t extra;
};

/* What a frame pointer points to. */
struct frame_record {
    uint64_t caller_fp;
    uint64_t return_address;
};

/* What an instruction shows of a function that is making its frame record, or has given it up. */
enum frame_edge {
    EDGE_NONE,
    EDGE_BARE,     /* the stack is as the call left it */
    EDGE_FP_SAVED, /* the record is at the stack pointer, but the frame pointer is the caller's */
};

#if defined(__TARGET_ARCH_x86) || (defined(__x86_64__) && !defined(__TARGET_ARCH_arm64))
#include "arch/x86_64.h"
#elif defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
#include "arch/arm64.h"
#else
#error "cbpfprof supports x86-64 and arm64 only"
#endif
