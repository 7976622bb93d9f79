/* Where a profile's unnamed frames lie, and how much of it they hide. */
#pragma once

#include "profile/profile.h"

/* Values are those of profile_default_index. */
struct unnamed_share {
    int64_t self;  /* of the samples whose leaf is one of its unnamed frames */
    int64_t total; /* of the samples that hold one anywhere */
};

/* A file, or the code that one runtime has compiled. Strings are the profile's own, or static. */
struct unnamed_place {
    const char *name;     /* a path, or the runtime's name */
    const char *build_id; /* may be "" */
    const char *jit_fix;  /* how to make the runtime tell its names; NULL for a file */
    struct unnamed_share share;
};

struct unnamed_report {
    VEC(struct unnamed_place) places; /* the highest self value first */
    int64_t sum;                      /* over the whole profile */
};

#define AUTO_UNNAMED_REPORT AUTO_VEC

/* `out` is zeroed. The kernel, the vDSO and unmapped addresses have no debug file to get, and are
 * left out. */
void unnamed_survey(const struct profile *profile, struct unnamed_report *out);

/* How the distribution that `os_release` describes ships the symbols of the file at `path`: a
 * sentence that ends where the path goes. NULL where that is unknown, or it is not a system file.
 */
const char *unnamed_package_advice(const char *os_release, const char *path);
