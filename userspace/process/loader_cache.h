/* Finds a library by its short name in glibc's /etc/ld.so.cache. */
#pragma once

#include <stdbool.h>

/* "c", "libc", "libc.so" and "libc.so.6" all name libc.so.6, and the first two libc-2.31.so. */
bool library_has_name(const char *file_name, const char *name);

/* The path of this architecture's library in that root, or NULL. Caller frees. */
char *loader_cache_find(int root_fd, const char *name);
