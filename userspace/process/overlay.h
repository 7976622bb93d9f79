/* What overlayfs hides about a mapped file.
 *
 * A file that is changed is first copied up from its layer. Mappings that were made before go on
 * showing the old one, while the path and all descriptors lead to the copy. stat gives both the old
 * one's inode number; a mapping before Linux 6.8 gives each its own. */
#pragma once

#include <stdbool.h>

#include "process/event.h"

/* Gives the device and the inode number that /proc shows for a mapping of `fd`. */
bool overlay_inode_in_mappings(int fd, struct inode_id *out);

/* Whether the file is older than the overlay that is the root of `pid`, so that it is no copy. */
bool overlay_predates_root(int fd, uint32_t pid);

/* Whether the region, in the memory of `pid`, begins as it does in the file. */
bool overlay_matches_memory(int fd, const struct code_region *region, uint32_t pid);
