/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Remembers, on each CPU, what the walk has learnt of a return address in compiled code.
 *
 * Finding a blob takes two reads, which cost several times the rest of a step. An entry holds for
 * as long as the code cache does not change. */
#pragma once

#include "runtime/hotspot/code_state.h"

struct hotspot_site {
    uint64_t tag;
    uint32_t offset; /* in its nmethod */
    uint32_t compile_id;
    uint32_t frame_bytes;
    uint32_t is_native;
};

/* For a return address in the nmethod's own code. */
INLINE struct hotspot_site hotspot_site_in(const struct hotspot_blob *blob, uint64_t address,
                                           uint64_t tag, uint64_t frame_bytes)
{
    return (struct hotspot_site){tag, (uint32_t)(address - blob->extent.start), blob->compile_id,
                                 (uint32_t)frame_bytes, blob->is_native};
}

#ifdef __bpf__

#define SITE_SLOTS 1024

struct hotspot_sites {
    uint64_t salt; /* for this sample; 0 until a frame needs it */
    struct hotspot_site slots[SITE_SLOTS];
};

PER_CPU_VALUE(hotspot_sites, struct hotspot_sites);

INLINE void hotspot_sites_begin(void)
{
    struct hotspot_sites *sites = array_at(&hotspot_sites, 0);

    if (sites)
        sites->salt = 0;
}

/* Returns whether the state of the code cache is known. */
__attribute__((noinline)) int hotspot_sites_salt(void)
{
    WALKER_ENTER(false);

    struct hotspot_sites *sites = array_at(&hotspot_sites, 0);

    if (!sites)
        return false;
    sites->salt = hotspot_code_state(home);
    return sites->salt != 0;
}

/* The slot for an address, or NULL. It is about that address if its tag is `*tag`. */
INLINE struct hotspot_site *hotspot_site_slot(uint64_t address, uint64_t *tag)
{
    struct hotspot_sites *sites = array_at(&hotspot_sites, 0);

    if (!sites || (!sites->salt && !hotspot_sites_salt()))
        return 0;
    *tag = hash_mix(sites->salt, address);
    return &sites->slots[*tag % SITE_SLOTS];
}

#else

/* Userspace finishes few stacks. */
#define hotspot_sites_begin() (void)0
#define hotspot_site_slot(address, tag) ((struct hotspot_site *)0)

#endif
