#include "runtime/beam/terms.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"
#include "base/text.h"
#include "runtime/beam/layout.h"

#define ATOMS_PER_SEGMENT 1024
#define ATOM_MAX_BYTES (255 * 4)

#define POINTER_TAG_MASK UINT64_C(7) /* the third bit marks a literal */
#define PRIMARY_TAG_MASK 3
#define TAG_LIST 1
#define TAG_SMALL 0xf
#define NIL 0x3b
#define LAST_CODE_POINT 0x10ffff

#define WINDOW_BYTES 1024

struct atom {
    uint64_t bucket[2];
    uint32_t index;
    uint32_t padding;
    uint16_t len;
    uint16_t latin1_len;
    uint32_t order; /* the first 31 bits of the text */
    uint64_t text;
};

/* A short binary has its size in bits and then its bytes. A long one points to them. */
static uint64_t binary_bytes(struct target_memory *memory, uint64_t term, size_t len)
{
    uint64_t address = term & ~POINTER_TAG_MASK;
    uint64_t second = target_u64(memory, address + sizeof(uint64_t));

    return second == len * 8 ? address + 2 * sizeof(uint64_t) : second & ~UINT64_C(3);
}

bool beam_atom_text(const struct beam_atoms *atoms, struct target_memory *memory, uint64_t term,
                    char *out, size_t size)
{
    uint64_t index = term >> BEAM_ATOM_INDEX_SHIFT;
    uint8_t text[ATOM_MAX_BYTES + 1] = {0};
    struct atom atom;

    if (!beam_is_atom(term))
        return false;

    uint64_t segment =
        target_u64(memory, atoms->segments + index / ATOMS_PER_SEGMENT * sizeof(uint64_t));
    uint64_t address = target_u64(memory, segment + index % ATOMS_PER_SEGMENT * sizeof(uint64_t));

    if (!target_read(memory, address, &atom, sizeof(atom)) || atom.index != index ||
        atom.len > ATOM_MAX_BYTES)
        return false;
    address = atoms->are_binaries ? binary_bytes(memory, atom.text, atom.len) : atom.text;
    if (!target_read(memory, address, text, atom.len) ||
        atom.order != (uint32_t)(text[0] << 23 | text[1] << 15 | text[2] << 7 | text[3] >> 1) ||
        !text_is_utf8((const char *)text, atom.len))
        return false;

    size_t len = MIN(atom.len, size - 1);

    while (len && (text[len] & 0xc0) == 0x80)
        len--;
    memcpy(out, text, len);
    out[len] = '\0';
    return true;
}

/* A literal's cells lie together, so they are read many at a time. */
struct window {
    uint64_t start;
    uint64_t words[WINDOW_BYTES / sizeof(uint64_t)];
};

static uint64_t word_at(struct target_memory *memory, struct window *window, uint64_t address)
{
    uint64_t start = address - address % WINDOW_BYTES;

    if (start != window->start && !target_read(memory, start, window->words, sizeof(window->words)))
        memset(window->words, 0, sizeof(window->words));
    window->start = start;
    return window->words[address % WINDOW_BYTES / sizeof(uint64_t)];
}

bool beam_string_text(struct target_memory *memory, uint64_t term, char *out, size_t size)
{
    struct window window = {0};
    size_t len = 0;

    while (term != NIL) {
        uint64_t cell = term & ~POINTER_TAG_MASK;
        uint64_t head = (term & PRIMARY_TAG_MASK) == TAG_LIST ? word_at(memory, &window, cell) : 0;
        uint8_t encoded[4];

        if ((head & TAG_SMALL) != TAG_SMALL || head >> 4 > LAST_CODE_POINT) {
            *out = '\0';
            return false;
        }

        size_t count = text_encode_utf8((uint32_t)(head >> 4), encoded);

        if (!count || len + count >= size)
            break;
        memcpy(out + len, encoded, count);
        len += count;
        term = word_at(memory, &window, cell + sizeof(uint64_t));
    }
    out[len] = '\0';
    return true;
}
