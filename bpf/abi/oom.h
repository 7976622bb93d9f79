/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the sampler tells the collector of the kernel's OOM killer. */
#pragma once

#include "abi/sample.h"

/* The process has been sent SIGKILL for lack of memory. It may not have ended yet. */
struct oom_record {
    uint32_t type; /* RECORD_OOM_KILL */
    uint32_t pid;
    uint64_t time_ns;
    char comm[COMM_BYTES];
};
ASSERT_SIZE(struct oom_record, 32);
