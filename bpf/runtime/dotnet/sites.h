/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Learns what a step needs to know of an address, and remembers it.
 *
 * Learning takes 15 to 30 reads. Code that is not collectible stays for the life of its process,
 * even when its method is compiled again, so what is known of it never goes stale. */
#pragma once

#include "runtime/dotnet/code.h"
#include "runtime/dotnet/fingerprint.h"
#include "runtime/dotnet/site_cache.h"

/* A site's key is its frame's address, with this bit where that is not a call's. */
#define DOTNET_KEY_INTERRUPTED (1ULL << 63)

#ifdef __bpf__
#define DOTNET_COLLECTIBLE_HERE DOTNET_COLLECTIBLE
#else
#define DOTNET_COLLECTIBLE_HERE DOTNET_LOOKED_UP_LATE
#endif

INLINE int dotnet_learn_compiled(struct walk_home *home, uint64_t address)
{
    struct dotnet_work *work = dotnet_work(home);
    struct dotnet_site *site = &work->site;
    int outcome = dotnet_find_start(home, address);

    if (outcome != DOTNET_FOUND)
        return outcome == DOTNET_MISSING && address < work->heap.start ? outcome : DOTNET_UNREAD;
    site->object = work->result;
    site->detail = (uint32_t)(address - work->result);
    if (!DOTNET_READ(home, work->result - sizeof(uint64_t), word))
        return DOTNET_UNREAD;

    uint64_t header = work->word;

    if (header <= DOTNET_LAST_STUB_KIND)
        return DOTNET_MISSING;
    if (!DOTNET_READ(home, header, header) ||
        dotnet_find_function(home,
                             header + __builtin_offsetof(struct dotnet_code_header, first_function),
                             work->header.function_count, address) != DOTNET_FOUND)
        return DOTNET_UNREAD;
    site->kind = DOTNET_COMPILED;
    site->check = (uint32_t)work->header.method;
    if (!(work->section.flags & DOTNET_SECTION_COLLECTIBLE))
        return DOTNET_FOUND;
    if (!dotnet_take_fingerprint(home, work->header.method))
        return DOTNET_UNREAD;
    site->kind = DOTNET_COLLECTIBLE_HERE;
    site->check = (uint32_t)work->result;
    return DOTNET_FOUND;
}

/* What lies between an image's functions is the stubs of its imports. */
INLINE int dotnet_learn_precompiled(struct walk_home *home, uint64_t address)
{
    struct dotnet_work *work = dotnet_work(home);
    uint64_t module = work->section.module;
    uint64_t info = dotnet_word(home, module + dotnet_layout(home)->offsets.module_image_info);

    if (!DOTNET_READ(home, info, info) || work->info.module != module)
        return DOTNET_UNREAD;

    int outcome =
        dotnet_find_function(home, work->info.functions, work->info.function_count, address);

    work->site.kind = DOTNET_PRECOMPILED;
    work->site.object = work->section_address;
    work->site.detail = (uint32_t)work->index;
    return outcome;
}

/* Fills in `site`, and returns whether it could. The routines that it calls can call no others: by
 * then a sample of an event is at Linux 5.10's limit of eight nested calls. */
WALKER_ROUTINE(dotnet_learn_site, uint64_t key)
{
    WALKER_ENTER(false);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t address = key & ~DOTNET_KEY_INTERRUPTED;
    uint64_t was_interrupted = key >> 63;
    uint64_t ip = address + 1 - was_interrupted;
    int outcome = WALKER_CALL(dotnet_find_section, address);

    __builtin_memset(&work->site, 0, sizeof(work->site));
    if (outcome == DOTNET_FOUND) {
        if (work->section.flags & DOTNET_SECTION_CODE_HEAP)
            outcome = dotnet_learn_compiled(home, address);
        else if (work->section.flags & DOTNET_SECTION_STUBS)
            outcome = DOTNET_MISSING;
        else
            outcome = dotnet_learn_precompiled(home, address);
        if (outcome == DOTNET_FOUND)
            outcome = dotnet_find_exit(home, ip, was_interrupted);
        if (outcome == DOTNET_MISSING) {
            __builtin_memset(&work->site, 0, sizeof(work->site));
            work->site.kind = DOTNET_STUB;
        }
    }
    if (outcome == DOTNET_UNREAD)
        return false;
    if (!was_interrupted) {
        if (!DOTNET_READ(home, ip - sizeof(uint64_t), word))
            return false;
        work->site.follows_call = WALKER_CALL(dotnet_ends_in_call, work->word) & 1;
    }
    if (!work->section_address || !(work->section.flags & DOTNET_SECTION_COLLECTIBLE))
        dotnet_cache_put(home, key, &work->site);
    return true;
}

/* Makes `site` that of `key`, and returns whether it could. */
INLINE bool dotnet_find_site(struct walk_home *home, uint64_t key)
{
    struct dotnet_work *work = dotnet_work(home);

    if (work->key == key)
        return true;
    work->key = 0;
    if (!dotnet_cache_get(home, key, &work->site) && !WALKER_CALL(dotnet_learn_site, key))
        return false;
    work->key = key;
    return true;
}
