/* Starts and ends a worker's child processes. It waits for no other process. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/children.h"
#include "base/error.h"

#define WORKER_DOWNLOADER_ARG "download"

struct worker_process {
    bool is_downloader;
    pid_t pid;  /* 0 while none runs */
    int socket; /* valid while one runs */
    struct dying_children dying;
};

MUST_USE struct error *worker_process_start(struct worker_process *process);

/* Does not wait: a child that reads from a hung file system may never die. */
void worker_process_kill(struct worker_process *process);
