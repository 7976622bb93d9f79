/* Many small reads of one image or file, within one operation, by whole blocks.
 *
 * As with a cursor, a read that fails gives zeros and sets `failed`, which stays set. */
#pragma once

#include "base/cursor.h"
#include "runtime/memory.h"

#define READER_BLOCK_BYTES 4096
#define READER_BLOCKS 8

/* Fills the aligned block at a place. Past the end of a file it gives zeros. */
typedef bool block_source(void *context, uint64_t place, uint8_t out[READER_BLOCK_BYTES]);

struct reader {
    block_source *source;
    void *context;
    bool failed;

    /* Private. */
    size_t filled; /* how many blocks have been read */
    uint64_t places[READER_BLOCKS];
    uint8_t blocks[READER_BLOCKS][READER_BLOCK_BYTES];
};

void reader_open(struct reader *reader, block_source *source, void *context);
void reader_open_memory(struct reader *reader, struct target_memory *memory);
void reader_open_bytes(struct reader *reader, struct bytes *bytes);

void reader_read(struct reader *reader, uint64_t place, void *out, size_t len);

/* A little-endian number of 1 to 4 bytes. */
uint32_t reader_number(struct reader *reader, uint64_t place, size_t len);

/* A string that ends in NUL, cut to fit `size`. */
void reader_string(struct reader *reader, uint64_t place, char *out, size_t size);
