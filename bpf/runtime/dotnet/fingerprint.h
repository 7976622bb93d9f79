/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Tells a method that can be freed from its successors. The runtime uses the addresses of both its
 * code and its description again, so the fingerprint is of what its name is made from. */
#pragma once

#include "runtime/dotnet/work.h"

/* Mixes a string into `result`, as far as its page goes. */
WALKER_ROUTINE(dotnet_mix_text, uint64_t address)
{
    WALKER_ENTER(false);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t len = walker_opaque(ARCH_PAGE_BYTES - address % ARCH_PAGE_BYTES);
    uint64_t hash = work->result;

    if (len > DOTNET_TEXT_BYTES)
        len = DOTNET_TEXT_BYTES;
    if (!walker_read(home, address, work->text, len))
        return false;
    for (uint64_t i = 0; i < DOTNET_TEXT_BYTES && i < len && work->text[i]; i++)
        hash = dotnet_mix(hash, work->text[i]);
    work->result = hash;
    return true;
}

/* Sets `result`, and returns whether all could be read. */
INLINE bool dotnet_take_fingerprint(struct walk_home *home, uint64_t method)
{
    const struct dotnet_offsets *offsets = &dotnet_layout(home)->offsets;
    struct dotnet_work *work = dotnet_work(home);

    work->result = dotnet_mix(0, method);
    if (!DOTNET_READ(home, method, method))
        return false;
    if (dotnet_is_dynamic(&work->method))
        return WALKER_CALL(dotnet_mix_text, dotnet_word(home, method + offsets->dynamic_name));
    if (!DOTNET_READ(home, dotnet_chunk_of(method, &work->method), chunk))
        return false;
    work->result = dotnet_mix(work->result, dotnet_method_row(&work->method, &work->chunk));

    uint64_t module = dotnet_word(home, work->chunk.type + DOTNET_TYPE_MODULE);
    uint64_t assembly = dotnet_word(home, module + offsets->module_assembly);
    uint64_t image = dotnet_word(home, assembly + DOTNET_ASSEMBLY_IMAGE);

    if (!image)
        return WALKER_CALL(dotnet_mix_text, dotnet_word(home, module + offsets->module_name));

    uint64_t base = dotnet_word(home, dotnet_word(home, image + offsets->image_layout) +
                                          __builtin_offsetof(struct dotnet_image_layout, base));
    uint32_t header = (uint32_t)dotnet_word(home, base + PE_HEADER_POINTER);

    if (!header || !DOTNET_READ(home, base + header + PE_TIME_STAMP, word))
        return false;
    work->result = dotnet_mix(work->result, work->word);
    return true;
}
