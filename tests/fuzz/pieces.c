#include "pieces.h"

#include <sys/param.h>

#include "base/cursor.h"
#include "base/hash.h"

#define HEADER_BYTES 12
#define WINDOW_BYTES 64
#define GROWTH_BYTES 64

/* Weak, for the programs that read pieces and have no libFuzzer. */
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t len, size_t max_len);

/* Coverage of this would only reward long lists. */
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("coverage"))), apply_to = function)
#endif

void pieces_parse(struct span input, struct pieces *out)
{
    for (struct cursor cursor = cursor_over(input); cursor_left(&cursor) >= HEADER_BYTES;) {
        uint64_t address = cursor_u64(&cursor);
        size_t len = cursor_u32(&cursor);

        len = MIN(len, cursor_left(&cursor));
        VEC_PUSH(out, {address, {cursor.data + cursor.position, len}});
        cursor_span(&cursor, len);
    }
}

#ifdef __clang__
#pragma clang attribute pop
#endif

void pieces_append(struct bytes *input, uint64_t address, struct span bytes)
{
    uint32_t len = (uint32_t)bytes.len;

    VEC_APPEND(input, &address, sizeof(address));
    VEC_APPEND(input, &len, sizeof(len));
    VEC_APPEND(input, bytes.data, len);
}

void pieces_copy(const struct pieces *pieces, size_t index, void *out, size_t len)
{
    memset(out, 0, len);
    if (index < pieces->len)
        memcpy(out, pieces->items[index].bytes.data, MIN(len, pieces->items[index].bytes.len));
}

static uint64_t below(uint64_t *state, uint64_t limit)
{
    *state = hash_combine(*state, 1);
    return *state % limit;
}

/* A pointer to another piece, or a number at which arithmetic tends to go wrong. */
static void put_word(uint8_t *bytes, size_t len, const struct pieces *pieces, uint64_t *state)
{
    size_t width = (size_t)1 << below(state, 4);
    uint64_t word = ((uint64_t)below(state, 3) << (8 * width - 1)) + below(state, 5) - 2;

    if (width == sizeof(word) && below(state, 2))
        word = pieces->items[below(state, pieces->len)].address + below(state, 2);
    if (len >= width)
        memcpy(bytes + below(state, len / width) * width, &word, width);
}

static size_t resize(uint8_t *data, size_t len, size_t max_len, size_t start, size_t old_len)
{
    size_t room = old_len + MIN(GROWTH_BYTES, max_len - len);

    if (!room)
        return len;

    AUTO_FREE uint8_t *changed = xcalloc(room, 1);

    memcpy(changed, data + start, old_len);

    uint32_t new_len = (uint32_t)LLVMFuzzerMutate(changed, old_len, room);

    memmove(data + start + new_len, data + start + old_len, len - start - old_len);
    memcpy(data + start, changed, new_len);
    memcpy(data + start - sizeof(new_len), &new_len, sizeof(new_len));
    return len - old_len + new_len;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max_len, unsigned seed)
{
    AUTO_VEC struct pieces pieces = {0};
    uint64_t state = seed;

    pieces_parse((struct span){data, len}, &pieces);
    if (!pieces.len || len > max_len)
        return LLVMFuzzerMutate(data, len, max_len);

    /* The first few hold registers and headers, which decide the most. */
    size_t index = below(&state, below(&state, 8) ? pieces.len : MIN(pieces.len, 3));
    struct span piece = pieces.items[index].bytes;
    size_t start = (size_t)(piece.data - data);
    uint64_t kind = below(&state, 8);

    if (!piece.len || kind == 0)
        return resize(data, len, max_len, start, piece.len);
    if (kind <= 2) {
        put_word(data + start, piece.len, &pieces, &state);
        return len;
    }

    size_t from = below(&state, piece.len) / WINDOW_BYTES * WINDOW_BYTES;
    size_t window = MIN(piece.len - from, 2 * WINDOW_BYTES);

    LLVMFuzzerMutate(data + start + from, window, window);
    return len;
}
