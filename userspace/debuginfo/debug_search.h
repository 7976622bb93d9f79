/* Where to look for debug files, beside the usual places. */
#pragma once

#include "base/vec.h"

struct debug_search {
    VEC(const char *) folders;
    const char *debuginfod_urls; /* as in DEBUGINFOD_URLS; NULL or "" for no network at all */
};
