/* The downloader's job of fetching one file from debuginfod into the cache folder.
 *
 * Request: the servers' URLs, the cache folder, the build ID, and "debuginfo" or "executable".
 * Reply:   one byte, which is 0 where no server has the file. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define DOWNLOAD_DEBUG_FILE "debuginfo"
#define DOWNLOAD_BINARY "executable"

MUST_USE struct error *download_job(const int *fds, struct span input, struct bytes *reply);

/* The folder that all of debuginfod's clients share. Caller frees. */
char *download_cache_folder(void);

/* Drops privileges, and becomes the owner of the cache folder: `sudo -E` keeps the user's HOME,
 * where root should leave no files. */
MUST_USE struct error *download_drop_privileges(void);
