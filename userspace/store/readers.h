/* Who may read a store, besides its owner. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The folder's group, if its mode lets that in. It costs one system call. */
bool store_candidate_group(const char *folder, gid_t *out);

/* Whether that group can reach the folder, and read the segments that are being written. */
bool store_is_open_to(const char *folder, gid_t group);
