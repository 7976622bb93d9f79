/* Finds a file's code that its process has copied into anonymous memory at the same addresses, as
 * programs do to get huge pages. */
#pragma once

#include "helper/helpers.h"
#include "process/address_space.h"
#include "process/proc.h"

/* Gives each such region of `maps` the name, inode and offset that it had, if its bytes are the
 * file's. One that `space` has as such is not compared again. */
void moved_code_restore(struct helpers *helpers, uint32_t pid, const struct address_space *space,
                        struct proc_maps *maps);
