#include "unwind/cfi_bytes.h"

#include <sys/param.h>

#define MIN_READ_BYTES (2 * KIB)
#define MAX_READ_AHEAD_BYTES (64 * KIB)

static void refill(struct cfi_window *window, uint64_t position, size_t len)
{
    const struct cfi_bytes *bytes = window->bytes;
    struct bytes *buffer = &window->buffer;
    bool goes_on = position - window->position <= buffer->len;
    size_t ahead = goes_on ? MIN(2 * buffer->len, MAX_READ_AHEAD_BYTES) : 0;

    len = MAX(len, MAX(ahead, MIN_READ_BYTES));
    len = MIN(len, bytes->size_bytes - position);
    buffer->len = 0;
    VEC_RESERVE(buffer, len);
    buffer->len = elf_file_read(bytes->file, bytes->file_offset + position, buffer->items, len);
    window->position = position;
}

struct span cfi_window_read(struct cfi_window *window, uint64_t position, size_t len)
{
    const struct cfi_bytes *bytes = window->bytes;

    if (position >= bytes->size_bytes || !len)
        return (struct span){0};
    len = MIN(len, bytes->size_bytes - position);
    if (!bytes->file)
        return (struct span){bytes->data + position, len};
    if (position < window->position || position - window->position + len > window->buffer.len)
        refill(window, position, len);

    size_t skipped = position - window->position;

    return (struct span){window->buffer.items + skipped, MIN(len, window->buffer.len - skipped)};
}

void cfi_window_free(struct cfi_window *window)
{
    VEC_FREE(&window->buffer);
}
