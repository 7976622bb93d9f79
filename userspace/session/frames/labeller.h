/* Gives a profile's samples their labels: of the thread, the cgroup, and the source's detail. */
#pragma once

#include "base/bytes.h"
#include "base/u64_map.h"
#include "capture/measures.h"
#include "profile/profile.h"

/* Set the first two, which are borrowed, and zero the rest. */
struct labeller {
    struct profile *profile;
    const struct measures *measures;
    struct u64_map by_cgroup;
};

void labeller_free(struct labeller *labeller);

bool labeller_knows_cgroup(const struct labeller *labeller, uint64_t hash);

/* Says what a hash that is not yet known stands for. */
void labeller_add_cgroup(struct labeller *labeller, uint64_t hash, struct span names);

/* Returns a set of labels in the profile. A `head` with no thread has no thread's labels. */
uint32_t labeller_label(struct labeller *labeller, const struct sample *head,
                        const char *executable);
