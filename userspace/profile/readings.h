/* Which of several heap files speak of one process. Only its last reading may count in their sum.
 */
#pragma once

#include "base/notice.h"
#include "profile/profile.h"

/* Two clocks are read at a cut, and on a busy host the profiler may be preempted between them. A
 * second run takes longer than this to start. */
#define READINGS_CUT_SLACK_NS 20000000

struct named_profile {
    const char *name;
    struct profile *profile;
};

/* The comment that tells in which boot and PID namespace a file's PIDs hold. It is a hash of random
 * bytes, so it gives no name away. NULL where /proc does not say. The caller frees. */
char *readings_host_comment(void);

/* Whether `later` goes on with the processes of `earlier`, and has all their allocations between
 * the two readings. What it holds beyond those allocations is then the same samples in both. */
bool readings_are_bridged(const struct profile *earlier, const struct profile *later);

/* Takes from each profile what a later one replaces, and says so. The profiles can then be added.
 * One that has no levels, or does not know its time, stays as it is. */
void readings_keep_last(const struct named_profile *files, size_t count,
                        const struct notice_sink *notices);
