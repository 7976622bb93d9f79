#include "runtime/v8/exits.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "base/vec.h"
#include "runtime/v8/instructions.h"

#define STREAM_RELOCATIONS 16
#define SAFEPOINT_HEADER_BYTES 16
#define MAX_SAFEPOINT_BYTES (256 * KIB)

/* A place further away says little. */
#define SEARCHED_BYTES 1024

#define RELOCATION_TAG_BITS 2
#define RELOCATION_LONG_TAG 3
#define RELOCATION_JUMP_SHIFT 6

/* From the mode of an exit's place in its script. */
enum relocation_mode {
    FIRST_WITH_NUMBER = -2,
    SCRIPT_OFFSET = 0,
    INLINING_ID,
    REASON,
    LAST_WITH_NUMBER = 4,
    JUMP,
};

struct exit {
    uint64_t offset;
    uint64_t position;
};

struct search {
    VEC(struct exit) exits; /* in order */
    uint64_t offset;
    uint64_t before_distance;
    uint64_t after_distance;
    struct v8_neighbours found;
};

/* Relocations are written from the end of their array towards its start. */
static void read_exits(const struct v8_heap *heap, const struct v8_code *code,
                       struct search *search)
{
    uint64_t stream = code->start - heap->facts->stream_header + V8_TAG;
    size_t len = 0;
    AUTO_FREE uint8_t *bytes =
        v8_read_bytes(heap, v8_field(heap, stream, STREAM_RELOCATIONS), &len);

    if (!bytes)
        return;
    for (size_t i = 0; i < len / 2; i++) {
        uint8_t byte = bytes[i];

        bytes[i] = bytes[len - 1 - i];
        bytes[len - 1 - i] = byte;
    }

    struct cursor cursor = cursor_over((struct span){bytes, len});
    int32_t script_offset = V8_NO_POSITION;

    for (uint64_t offset = 0; cursor_left(&cursor);) {
        uint8_t first = cursor_u8(&cursor);
        int mode = (first >> RELOCATION_TAG_BITS) - heap->facts->exit_position_mode;

        if ((first & RELOCATION_LONG_TAG) != RELOCATION_LONG_TAG) {
            offset += first >> RELOCATION_TAG_BITS;
            continue;
        }
        offset +=
            mode == JUMP ? cursor_uleb128(&cursor) << RELOCATION_JUMP_SHIFT : cursor_u8(&cursor);
        if (mode < FIRST_WITH_NUMBER || mode > LAST_WITH_NUMBER)
            continue;

        int32_t number = mode == REASON ? cursor_u8(&cursor) : (int32_t)cursor_u32(&cursor);

        if (mode == SCRIPT_OFFSET)
            script_offset = number;
        if (mode == INLINING_ID && !cursor.failed)
            VEC_PUSH(&search->exits, ((struct exit){offset, v8_position(script_offset, number)}));
    }
}

static int compare_exit(const void *key, const void *item)
{
    uint64_t offset = *(const uint64_t *)key;
    const struct exit *exit = item;

    return (offset > exit->offset) - (offset < exit->offset);
}

/* The instruction that holds the byte at `place` leads to `target`, which may be an exit. */
static void note_place(struct search *search, uint64_t place, uint64_t target)
{
    const struct exit *exit =
        bsearch(&target, search->exits.items, search->exits.len, sizeof(*exit), compare_exit);

    if (exit && place <= search->offset && search->offset - place < search->before_distance) {
        search->before_distance = search->offset - place;
        search->found.before = exit->position;
    }
    if (exit && place >= search->offset && place - search->offset < search->after_distance) {
        search->after_distance = place - search->offset;
        search->found.after = exit->position;
    }
}

static uint32_t read_sized(struct cursor *cursor, uint32_t size)
{
    uint64_t number = 0;

    cursor_read(cursor, &number, size);
    return (uint32_t)number;
}

/* The table follows the instructions. Its header gives the sizes of an entry's members. */
static void note_calls(const struct v8_heap *heap, const struct v8_code *code,
                       struct search *search)
{
    struct {
        uint32_t count;
        uint32_t form;
    } header;
    uint64_t table = code->start + code->size;

    if (!target_read(heap->memory, table + heap->facts->safepoint_count, &header, sizeof(header)) ||
        !(header.form & 1))
        return;

    uint32_t registers_size = header.form >> 1 & 7;
    uint32_t offset_size = header.form >> 4 & 7;
    uint32_t index_size = header.form >> 7 & 7;
    size_t len = (size_t)header.count * (2 * offset_size + index_size + 1 + registers_size);

    if (len > MAX_SAFEPOINT_BYTES)
        return;

    AUTO_FREE uint8_t *bytes = xcalloc(len + 1, 1);
    struct cursor cursor = cursor_over((struct span){bytes, len});

    if (!target_read(heap->memory, table + SAFEPOINT_HEADER_BYTES, bytes, len))
        return;
    while (cursor_left(&cursor)) {
        uint64_t returns_to = read_sized(&cursor, offset_size);

        cursor_span(&cursor, index_size);

        uint64_t exit = (uint64_t)read_sized(&cursor, offset_size) - 1;

        cursor_span(&cursor, 1 + registers_size);
        note_place(search, returns_to - 1, exit);

        /* Once the code is given up, its calls return to their exits. */
        if (search->offset == exit - 1)
            note_place(search, exit - 1, exit);
    }
}

static void note_checks(const struct v8_heap *heap, const struct v8_code *code,
                        struct search *search)
{
    uint8_t bytes[2 * SEARCHED_BYTES];
    uint64_t start = code->offset > SEARCHED_BYTES ? code->offset - SEARCHED_BYTES : 0;
    size_t len = code->size - start < sizeof(bytes) ? code->size - start : sizeof(bytes);

    if (!target_read(heap->memory, code->start + start, bytes, len))
        return;
    for (size_t at = -start % ARCH_INSTRUCTION_ALIGNMENT; at < len;
         at += ARCH_INSTRUCTION_ALIGNMENT) {
        int64_t distance = v8_branch_distance((struct span){bytes + at, len - at});

        if (distance)
            note_place(search, start + at, start + at + (uint64_t)distance);
    }
}

struct v8_neighbours v8_exits_around(const struct v8_heap *heap, const struct v8_code *code)
{
    struct search search = {.offset = code->offset,
                            .before_distance = SEARCHED_BYTES,
                            .after_distance = SEARCHED_BYTES};

    read_exits(heap, code, &search);
    if (search.exits.len) {
        note_calls(heap, code, &search);
        if (search.before_distance)
            note_checks(heap, code, &search);
    }
    free(search.exits.items);
    search.found.is_exact = !search.before_distance;
    return search.found;
}
