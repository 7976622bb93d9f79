/* Which of several heap files speak of one process. Only its last reading may count in their sum.
 */
#pragma once

#include "base/notice.h"
#include "profile/profile.h"

struct named_profile {
    const char *name;
    struct profile *profile;
};

/* The comment that tells this host's heap files from those of others. The caller frees. */
char *readings_host_comment(void);

/* Takes from each profile what a later one replaces, and says so. The profiles can then be added.
 * One that has no levels, or does not know its time, stays as it is. */
void readings_keep_last(const struct named_profile *files, size_t count,
                        const struct notice_sink *notices);
