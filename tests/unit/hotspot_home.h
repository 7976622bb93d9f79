/* A home for HotSpot's walker in which all memory is one array, for any architecture's header. */
#pragma once

#include <string.h>

#include "runtime/hotspot/layout.h"
#include "runtime/walker.h"

#define MEMORY_START 0x7f0000000000ULL
#define MEMORY_BYTES 65536

struct walk_home {
    struct hotspot_layout layout;
    struct walker_memory memory;
    uint64_t registers[ARCH_REGISTER_COUNT];
    struct runtime_frame frames[RUNTIME_MAX_FRAMES];
    size_t frame_count;
    size_t read_count;
    void (*before_read)(struct walk_home *home); /* optional */
    uint8_t bytes[MEMORY_BYTES];
};

INLINE bool walker_read(struct walk_home *home, uint64_t address, void *out, uint64_t size)
{
    uint64_t offset = address - MEMORY_START;

    home->read_count++;
    if (home->before_read)
        home->before_read(home);
    memset(out, 0, size);
    if (offset > MEMORY_BYTES || size > MEMORY_BYTES - offset)
        return false;
    memcpy(out, home->bytes + offset, size);
    return true;
}

INLINE void put_word(struct walk_home *home, uint64_t address, uint64_t word)
{
    memcpy(home->bytes + (address - MEMORY_START), &word, sizeof(word));
}

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out)
{
    return walker_read(home, address, out, sizeof(*out));
}

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    return walker_read(home, address, out, sizeof(*out));
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    (void)home;
    return 0;
}

INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number)
{
    return home->registers[number % ARCH_REGISTER_COUNT];
}

INLINE uint32_t walk_read_code(struct walk_home *home, uint64_t address)
{
    (void)home, (void)address;
    return 0;
}

INLINE uint64_t walk_signature_bits(void)
{
    return 0;
}

INLINE struct walker_memory *walker_memory(struct walk_home *home)
{
    return &home->memory;
}

INLINE const void *walker_layout(struct walk_home *home)
{
    return &home->layout;
}

INLINE uint64_t walker_sampled_ip(struct walk_home *home)
{
    (void)home;
    return 0;
}

INLINE uint64_t walker_thread_pointer(struct walk_home *home)
{
    (void)home;
    return 0;
}

INLINE bool walker_push(struct walk_home *home, struct runtime_frame frame)
{
    if (home->frame_count == RUNTIME_MAX_FRAMES)
        return false;
    home->frames[home->frame_count++] = frame;
    return true;
}

INLINE uint64_t walker_unmap_count(struct walk_home *home)
{
    (void)home;
    return 0;
}

INLINE void walker_note_broken(struct walk_home *home)
{
    (void)home;
}
