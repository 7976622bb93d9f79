/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Remembers, on each CPU, what the walk has learnt of a return address in compiled code.
 *
 * Finding a blob takes two reads, which cost several times the rest of a step. An entry holds for
 * as long as the code cache does not change: its tag covers the state of each heap's allocator and,
 * since that can come back to what it was, the counts of compilations and of unloaded classes. */
#pragma once

#include "runtime/hotspot/blob.h"

struct hotspot_site {
    uint64_t tag;
    uint32_t offset; /* in its nmethod */
    uint32_t compile_id;
    uint64_t frame_bytes;
};

#ifdef __bpf__

#define SITE_SLOTS 1024
#define ALLOCATOR_WORDS 6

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

    const struct hotspot_layout *layout = walker_layout(home);
    struct hotspot_sites *sites = array_at(&hotspot_sites, 0);
    uint64_t *words = (uint64_t *)walker_memory(home)->buffer;

    if (!sites || !layout->compilations || !walker_read(home, layout->compilations, words, 8))
        return false;

    uint64_t salt = hash_mix(layout->identity, words[0] << 32 | hotspot_state(home)->unload_check);

    for (int i = 0; i < HOTSPOT_MAX_HEAPS && layout->heaps[i].allocator; i++) {
        if (!walker_read(home, layout->heaps[i].allocator, words, 8ULL * ALLOCATOR_WORDS))
            return false;
        for (int word = 0; word < ALLOCATOR_WORDS; word++)
            salt = hash_mix(salt, words[word]);
    }
    sites->salt = salt;
    return true;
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
