/* The targets that were killed for lack of memory during a run, until their profile is written. */
#pragma once

#include "cli/outputs.h"

struct oom_victim {
    char *what; /* the start of its message */
    uint32_t pid;
    uint64_t profile; /* its number, from 0 */
};

/* A zeroed one is ready. */
struct oom_victims {
    VEC(struct oom_victim) list;
    uint64_t profiles_closed; /* the caller counts each, after its cut */
    uint64_t profiles_told;
};

void oom_victims_add(struct oom_victims *victims, uint32_t pid, const char *comm);

/* Gets every profile, after the attempt to write it. Says where the heaps of its victims are. */
void oom_victims_tell(struct oom_victims *victims, const struct profile *profile,
                      const struct outputs *outputs, struct console *console);

void oom_victims_free(struct oom_victims *victims);
