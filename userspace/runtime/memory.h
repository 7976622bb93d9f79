/* Bounded reads of another process's memory. It is never stopped, and never written to. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct helpers;

struct target_memory {
    uint32_t pid;
    struct helpers *helpers; /* borrowed; NULL where waiting does no harm */
    int fd;                  /* these two are set by target_open */
    int page_map_fd;

    /* What one operation may still do; a read past either fails. */
    size_t bytes_left;
    size_t reads_left;
    uint64_t deadline_ns; /* monotonic; no absent page is asked for after it. 0 for none. */
    bool was_late;        /* a read failed only because its page has yet to come */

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

/* Ties `memory` to what the process has now, since a PID outlives its memory: an exec replaces
 * that, and the number is given out again. Sets errno on failure, to ETIMEDOUT where a helper is
 * late. */
bool target_open(struct target_memory *memory);

/* Only after target_open has succeeded. */
void target_close(struct target_memory *memory);

/* Whether the process still has that memory. */
bool target_is_alive(const struct target_memory *memory);
