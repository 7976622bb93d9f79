/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the sampler and the collector share about language runtimes. */
#pragma once

#include "abi/types.h"

/* Each row is a folder of userspace/runtime/ and of bpf/runtime/. */
#define RUNTIMES(X)                                                                                \
    X(PYTHON, python)                                                                              \
    X(PHP, php)                                                                                    \
    X(V8, v8)                                                                                      \
    X(HOTSPOT, hotspot)                                                                            \
    X(RUBY, ruby)                                                                                  \
    X(PERL, perl)                                                                                  \
    X(DOTNET, dotnet)                                                                              \
    X(BEAM, beam)                                                                                  \
    X(LUAJIT, luajit)

enum runtime_id {
#define X(id, folder) RUNTIME_##id,
    RUNTIMES(X)
#undef X
    RUNTIME_COUNT
};

#define RUNTIME_MAX_FRAMES 1024
#define RUNTIME_LAYOUT_WORDS 64
#define WALKER_STATE_WORDS 8
#define WALKER_STEP_NATIVE 0xffu

enum runtime_frame_flag {
    /* It is what the native frame at its depth runs, and stands in that one's place. */
    RUNTIME_FRAME_REPLACES = 1,

    /* The outermost frame of one call of the interpreter's loop. */
    RUNTIME_FRAME_IS_ENTRY = 2,

    /* It is no frame: the native one at its depth may lack its caller. */
    RUNTIME_FRAME_IS_GAP = 4,

    /* The bits from 0x08 to 0x40 are the runtime's own. */

    /* Frames may be missing between it and whatever is shown as its caller. */
    RUNTIME_FRAME_LACKS_CALLER = 0x80,
};

/* The depth of a frame whose place among the native ones is not known. */
#define RUNTIME_DEPTH_UNKNOWN 0xffff

/* Within one process, frames with the same first four members have the same names. */
struct runtime_frame {
    uint64_t object; /* the address of what describes the code */
    uint64_t detail; /* the place in that code */
    uint32_t check;  /* tells the object from another that later has its address */
    uint8_t kind;    /* the runtime's own */
    uint8_t flags;

    /* It was called by the native user frame at this depth, where the leaf is 0. */
    uint16_t native_depth;
};
ASSERT_SIZE(struct runtime_frame, 24);

/* A process whose runtime is known. */
struct runtime_process {
    uint64_t image; /* 0 for one that has not been sampled yet: then any image is taken for it */
    uint32_t runtime;
    uint32_t pid;
    uint64_t layout[RUNTIME_LAYOUT_WORDS]; /* the runtime's own struct: addresses and offsets */
};
ASSERT_SIZE(struct runtime_process, 16 + 8 * RUNTIME_LAYOUT_WORDS);

#define RUNTIME_HINT_SLOTS 4096

/* Spares the sampler a map of processes. Where PIDs share a slot, a walker that does not know the
 * process passes it to the next, and the last takes its native stack alone. */
struct runtime_hints {
    uint64_t process_count;
    uint16_t by_pid[RUNTIME_HINT_SLOTS]; /* a bit for each runtime */
};

/* Where a walker's program for one source of samples is in its array. BPF cannot count a bit's
 * place, but the first twelve powers of two all leave different remainders by 13. */
#define WALKER_SLOT(source, runtime_bit) ((source)*13 + (runtime_bit) % 13)
_Static_assert(RUNTIME_COUNT <= 12, "each has a slot");
