/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A direct-mapped cache of sites. In BPF, all CPUs and processes share one, with no lock: a slot's
 * seal is a hash of its key and its contents, so one that is half written is a miss. */
#pragma once

#include "runtime/dotnet/work.h"

typedef uint64_t __attribute__((may_alias)) dotnet_site_word;

struct dotnet_slot {
    uint64_t seal;
    uint64_t words[sizeof(struct dotnet_site) / sizeof(uint64_t)];
};

#ifdef __bpf__
#define DOTNET_SLOTS 8192
#else
#define DOTNET_SLOTS 1024
#endif

struct dotnet_slots {
    struct dotnet_slot slots[DOTNET_SLOTS];
};

#ifdef __bpf__

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct dotnet_slots);
} dotnet_sites SEC(".maps");

#define dotnet_cache(home) ((struct dotnet_slots *)array_at(&dotnet_sites, 0))
#define dotnet_tag(home, key) dotnet_mix((home)->runtime.seed, key)

#else

#define dotnet_cache(home) ((struct dotnet_slots *)(uintptr_t)dotnet_layout(home)->own_sites)
#define dotnet_tag(home, key) dotnet_mix(1, key)

#endif

INLINE uint64_t dotnet_seal(uint64_t tag, const dotnet_site_word *words)
{
    return dotnet_mix(dotnet_mix(tag + words[0], words[1]), words[2]);
}

/* Writes to `site` whatever the result. */
INLINE bool dotnet_cache_get(struct walk_home *home, uint64_t key, struct dotnet_site *site)
{
    const struct dotnet_slots *cache = dotnet_cache(home);
    dotnet_site_word *words = (dotnet_site_word *)site;
    uint64_t tag = dotnet_tag(home, key);

    if (!cache)
        return false;

    const volatile struct dotnet_slot *slot = &cache->slots[tag % DOTNET_SLOTS];

    words[0] = slot->words[0];
    words[1] = slot->words[1];
    words[2] = slot->words[2];
    return slot->seal == dotnet_seal(tag, words);
}

INLINE void dotnet_cache_put(struct walk_home *home, uint64_t key, const struct dotnet_site *site)
{
    struct dotnet_slots *cache = dotnet_cache(home);
    const dotnet_site_word *words = (const dotnet_site_word *)site;
    uint64_t tag = dotnet_tag(home, key);

    if (cache)
        cache->slots[tag % DOTNET_SLOTS] =
            (struct dotnet_slot){dotnet_seal(tag, words), {words[0], words[1], words[2]}};
}
