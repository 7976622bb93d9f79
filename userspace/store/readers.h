/* Who may read a store, besides its owner. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The folder's group, if it may enter the folder and read the segments that are being written. */
bool store_reading_group(const char *folder, gid_t *out);
