/* The worker's job of listing an ELF file's functions. function_list.h has the request and reply.
 * It refuses a file whose code cannot run on this host. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

MUST_USE struct error *functions_job(const int *fds, struct span input, struct bytes *reply);
