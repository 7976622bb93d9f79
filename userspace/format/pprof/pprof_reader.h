/* Reads anyone's pprof. It refuses what pprof refuses, and what passes these limits. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

#define PPROF_MAX_SAMPLE_TYPES 256
#define PPROF_MAX_FRAMES 65536 /* in a stack, with the inlined ones */
#define PPROF_MAX_LABELS 1024  /* on a sample */
#define PPROF_MAX_COMMENTS 65536
#define PPROF_MAX_MOMENTS 100000000

/* Also true of a file that is cut short or damaged further on. */
bool pprof_recognizes(struct span content);

/* `content` is not compressed, and `profile` is new. An error gives the byte offset.
 *
 * A location outside its mapping's range gets a copy of the mapping with no range. A profile with
 * neither samples nor sample types gets samples/count. */
MUST_USE struct error *pprof_read(struct span content, struct profile *profile);
