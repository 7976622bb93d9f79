/* Reads the heap profile that a Go runtime keeps of itself, from a live process or from the copy
 * that BPF made at its end. Every bucket must match the hash that it carries. */
#pragma once

#include "abi/go_heap.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/u64_list.h"
#include "runtime/memory.h"

#define GO_PROFILE_MAX_SITES (256 * 1024)
#define GO_PROFILE_MAX_BYTES (64 * MIB) /* that one reading takes from a process */

/* One bucket. Its counts are of sampled blocks. */
struct go_site {
    uint64_t block_bytes;
    uint64_t allocations;
    uint64_t held;
    uint32_t first_frame;
    uint32_t frame_count;
};

/* A zeroed one is empty. */
struct go_profile {
    int64_t rate;              /* not above 0 where sampling is off */
    VEC(struct go_site) sites; /* the newest first */
    struct u64_list frames;    /* return addresses, with one for each inlined call */
    bool lacks_oldest;
};

/* What an estimate from sampled blocks comes to. */
struct go_amount {
    int64_t objects;
    int64_t bytes;
};

#define AUTO_GO_PROFILE AUTO(go_profile_free)

/* Gives the counts that Go has published, which are those of the last finished collection. Before
 * there is one, it gives all counts so far, as Go does. `out` needs freeing whatever the result. */
MUST_USE struct error *go_profile_read(struct target_memory *memory, const struct go_place *place,
                                       struct go_profile *out);

/* The same from the records that follow a process's own. With `is_urgent` the counts that Go has
 * yet to publish are added: they include garbage, but leave out no recent growth. */
MUST_USE struct error *go_profile_parse(struct span records, const struct go_place *place,
                                        bool is_urgent, struct go_profile *out);

/* Appends the sites that hold memory to an empty profile, without their allocations. */
void go_profile_copy_levels(const struct go_profile *profile, struct go_profile *out);

void go_profile_free(struct go_profile *profile);
size_t go_profile_bytes(const struct go_profile *profile);

/* Scales and rounds as Go's runtime/pprof does. */
struct go_amount go_estimate(uint64_t blocks, uint64_t block_bytes, int64_t rate);
