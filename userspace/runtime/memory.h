/* Bounded reads of another process's memory. It is never stopped, and never written to. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct target_memory {
    uint32_t pid;

    /* What one operation may still do; a read past either fails. */
    size_t bytes_left;
    size_t reads_left;

    /* Stands in for the process in tests, where it is set. */
    bool (*read)(void *context, uint64_t address, void *out, size_t len);
    void *context;
};

/* All of it, or nothing. */
bool target_read(struct target_memory *memory, uint64_t address, void *out, size_t len);

/* These two give 0 where the read fails. */
uint64_t target_u64(struct target_memory *memory, uint64_t address);
uint32_t target_u32(struct target_memory *memory, uint64_t address);

/* A string that ends in NUL, cut to fit `size`. */
bool target_string(struct target_memory *memory, uint64_t address, char *out, size_t size);

/* `count` characters of `width` bytes (1: Latin-1, 2: UTF-16, 4: UTF-32), as UTF-8 that is cut to
 * fit `size`. */
bool target_text(struct target_memory *memory, uint64_t address, size_t count, size_t width,
                 char *out, size_t size);

/* A PID outlives its memory: an exec replaces that, and the number is given out again. A witness is
 * a descriptor that is tied to the memory itself. Returns -1 and sets errno on failure. */
int target_witness_open(uint32_t pid);

/* If so, all reads since the witness was opened were of that memory. */
bool target_witness_holds(int witness);
