/* Uses files with no more rights than another process has. */
#pragma once

#include <stdbool.h>

/* Runs `action` in a thread of its own that has the process's user and groups for files. It has no
 * capability, but that of reading any file where the process has this in our user namespace.
 * `process_fd` is the process's folder in /proc. Returns false, without running it, where the
 * process is gone or we may not become that user. */
bool credentials_run_as(int process_fd, void (*action)(void *context), void *context);
