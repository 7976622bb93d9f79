/* The URLs by which scripts name their maps, and maps their sources. Callers free the results. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

/* Whether it starts with a scheme or a host, and so is no path. */
bool url_is_absolute(const char *url);

/* `path` as seen from the file `base`, without "." and "..". No file is looked at. */
char *url_join_paths(const char *base, const char *path);

/* The absolute path of the file that `url` names, as seen from the file `base`. NULL where it
 * names no file of this machine. */
char *url_to_path(const char *base, const char *url);

/* Appends the contents of a data: URL. Returns false where it is none. */
bool url_read_data(const char *url, struct bytes *out);

/* 0 to 63, or -1. */
int url_base64_digit(char digit);
