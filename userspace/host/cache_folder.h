/* Where this user's programs keep their caches. */
#pragma once

/* `name` in $XDG_CACHE_HOME, or else in ~/.cache. It may not exist. Caller frees. */
char *cache_folder(const char *name);
