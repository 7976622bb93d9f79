/* What a worker or a query gives up before it touches other people's bytes. None of it can be
 * undone.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define SANDBOX_MEMORY_BYTES (4096 * MIB) /* or half of the machine's, if that is less */

/* Becomes that user where it may, drops every capability, and can never gain one again. */
MUST_USE struct error *sandbox_drop_privileges(uid_t uid, gid_t gid);

/* Drops privileges, limits memory, and allows only work on descriptors
 * that are open or that the parent sends. Any
 * other system call fails with EPERM, since libraries probe for files and cope with a refusal. */
MUST_USE struct error *sandbox_enter(void);
