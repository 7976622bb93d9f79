/* How a process sees itself, in its own namespaces. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct process_identity {
    uint32_t pid;     /* in our PID namespace */
    uint32_t own_pid; /* in its own */
    uint32_t user;    /* who owns the files that it makes, in our user namespace */
    uint64_t start_ticks;
    uint64_t started_unix_ns;
};

/* Returns false, and leaves `out` alone, where the process is gone. */
bool process_identity_read(uint32_t pid, struct process_identity *out);

/* Its monotonic clock less the kernel's: not 0 in a time namespace. */
int64_t process_identity_clock_offset_ns(uint32_t pid);

/* An O_PATH descriptor of its /tmp, or -1. Unlike one of its root, this outlasts its mounts. */
int process_identity_open_tmp(uint32_t pid);
