#include "runtime/v8/exits.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "base/vec.h"
#include "runtime/v8/instructions.h"

#define STREAM_RELOCATIONS 16
#define SAFEPOINT_HEADER_BYTES 16
#define MAX_SAFEPOINT_BYTES (256 * KIB)

/* A place further away says little. */
#define SEARCHED_BYTES 1024
#define MAX_SHARING_CHECKS 16

/* The data for the deoptimizer ends in an entry for each exit. */
#define ENTRIES_AFTER_INLININGS 4
enum {
    ENTRY_BYTECODE_OFFSET,
    ENTRY_TRANSLATION,
    ENTRY_EXIT,
    ENTRY_WORDS
};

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

struct place {
    uint64_t offset; /* of a byte in the instruction */
    const struct exit *exit;
    bool is_call;
};

struct search {
    VEC(struct exit) exits; /* in order */
    VEC(struct place) places;
    uint64_t offset;
    int32_t call_bytecode_offset; /* -1 unless `offset` is in a call */

    /* What follows a return is not the sequel of what precedes it. These are the nearest ones. */
    uint64_t return_before;
    uint64_t return_after;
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

/* The instruction at `offset` leads to `target`, which may be an exit. */
static void note_place(struct search *search, uint64_t offset, uint64_t target, bool is_call)
{
    if (!search->exits.len)
        return;

    const struct exit *exit =
        bsearch(&target, search->exits.items, search->exits.len, sizeof(*exit), compare_exit);

    if (exit && MAX(offset, search->offset) - MIN(offset, search->offset) < SEARCHED_BYTES)
        VEC_PUSH(&search->places, ((struct place){offset, exit, is_call}));
}

static uint32_t read_sized(struct cursor *cursor, uint32_t size)
{
    uint64_t number = 0;

    cursor_read(cursor, &number, size);
    return (uint32_t)number;
}

/* -1 unless the entry at `index` is that of this exit. */
static int32_t bytecode_offset_of(const struct v8_heap *heap, const struct v8_code *code,
                                  uint64_t index, uint64_t exit)
{
    uint64_t data = v8_field(heap, code->object, heap->facts->code_data);
    uint64_t entry =
        heap->facts->deopt_inlinings_index + ENTRIES_AFTER_INLININGS + index * ENTRY_WORDS;

    return v8_smi(v8_element(heap, data, entry + ENTRY_EXIT)) == (int64_t)exit
               ? v8_smi(v8_element(heap, data, entry + ENTRY_BYTECODE_OFFSET))
               : -1;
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
    bool is_found = false;

    if (!target_read(heap->memory, table + SAFEPOINT_HEADER_BYTES, bytes, len))
        return;
    while (cursor_left(&cursor)) {
        uint64_t returns_to = read_sized(&cursor, offset_size);
        uint32_t index = read_sized(&cursor, index_size) - 1;
        uint64_t exit = (uint64_t)read_sized(&cursor, offset_size) - 1;

        cursor_span(&cursor, 1 + registers_size);
        note_place(search, returns_to - 1, exit, true);

        /* Once the code is given up, its calls return to their exits. */
        if (search->offset == exit - 1)
            note_place(search, exit - 1, exit, true);
        if (!is_found && (search->offset == returns_to - 1 || search->offset == exit - 1)) {
            search->call_bytecode_offset = bytecode_offset_of(heap, code, index, exit);
            is_found = true;
        }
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
        struct span rest = {bytes + at, len - at};
        int64_t distance = v8_branch_distance(rest);

        if (distance)
            note_place(search, start + at, start + at + (uint64_t)distance, false);
        if (!v8_leaves_frame(rest))
            continue;
        if (start + at <= code->offset)
            search->return_before = start + at;
        else
            search->return_after = MIN(search->return_after, start + at);
    }
}

static int compare_places(const void *left, const void *right)
{
    return COMPARE(((const struct place *)left)->offset, ((const struct place *)right)->offset);
}

static struct v8_landmark landmark_at(const struct v8_heap *heap, const struct v8_code *code,
                                      const struct search *search, const struct place *place)
{
    uint64_t index = (uint64_t)(place->exit - search->exits.items);
    bool is_beyond = place->offset < search->return_before || place->offset >= search->return_after;

    return (struct v8_landmark){
        place->exit->position,
        is_beyond ? -1 : bytecode_offset_of(heap, code, index, place->exit->offset),
        place->is_call};
}

static struct v8_neighbours pick_neighbours(const struct v8_heap *heap, const struct v8_code *code,
                                            struct search *search)
{
    const struct place *places = search->places.items;
    size_t count = search->places.len;
    struct v8_neighbours found = {0};
    size_t after = 0;

    if (!count)
        return found;
    qsort(search->places.items, count, sizeof(*places), compare_places);
    while (after < count && places[after].offset < code->offset)
        after++;
    if (after < count)
        found.after = landmark_at(heap, code, search, &places[after]);
    if (after < count && places[after].offset == code->offset) {
        found.before = found.after;
        found.is_exact = found.after.is_call;
    } else if (after) {
        found.before = landmark_at(heap, code, search, &places[after - 1]);
    }
    for (size_t i = after; i < MIN(count, after + MAX_SHARING_CHECKS) && !found.next.position;
         i++) {
        struct v8_landmark landmark = landmark_at(heap, code, search, &places[i]);

        if (landmark.is_call || landmark.position != found.after.position ||
            landmark.bytecode_offset != found.after.bytecode_offset)
            found.next = landmark;
    }
    return found;
}

struct v8_neighbours v8_exits_around(const struct v8_heap *heap, const struct v8_code *code)
{
    struct search search = {.offset = code->offset, .return_after = UINT64_MAX};
    bool is_call = false;

    read_exits(heap, code, &search);
    if (search.exits.len) {
        note_calls(heap, code, &search);
        VEC_FOR_EACH(place, &search.places)
            is_call |= place->offset == code->offset;
        if (!is_call)
            note_checks(heap, code, &search);
    }

    struct v8_neighbours found = pick_neighbours(heap, code, &search);

    free(search.exits.items);
    free(search.places.items);
    return found;
}

int32_t v8_exits_call(const struct v8_heap *heap, const struct v8_code *code)
{
    struct search search = {.offset = code->offset, .call_bytecode_offset = -1};

    note_calls(heap, code, &search);
    free(search.places.items);
    return search.call_bytecode_offset;
}

/* In a peeled loop every exit has the position of the loop's end. An exit that resumes in a builtin
 * has that builtin's number in place of an offset, so an offset counts only where it agrees with
 * the position. */
enum standing {
    DOES_NOT_AGREE,
    HAS_OWN_POSITION,
    HAS_LOOPS_POSITION,
};

static enum standing standing_of(const struct v8_heap *heap, uint64_t bytecode,
                                 struct v8_landmark landmark, int32_t inlining)
{
    int32_t position = v8_position_in_script(landmark.position);
    int32_t offset = landmark.bytecode_offset;
    struct v8_range loop;

    if (position == V8_NO_POSITION || offset < 0 ||
        v8_position_inlining(landmark.position) != inlining)
        return DOES_NOT_AGREE;
    if (v8_bytecode_position(heap, bytecode, offset) == position)
        return HAS_OWN_POSITION;
    return v8_bytecode_loop(heap, bytecode, (struct v8_range){offset, offset}, &loop) &&
                   v8_bytecode_position(heap, bytecode, loop.last) == position
               ? HAS_LOOPS_POSITION
               : DOES_NOT_AGREE;
}

/* Maglev emits code in the order of the bytecodes, but for a loop's first round. */
struct v8_range v8_exits_positions(const struct v8_heap *heap, uint64_t bytecode,
                                   const struct v8_neighbours *places)
{
    const struct v8_range none = {V8_NO_POSITION, V8_NO_POSITION};
    int32_t inlining = v8_position_inlining(places->before.position);
    int32_t before = places->before.bytecode_offset;
    int32_t after = places->after.bytecode_offset;
    int32_t next = places->next.bytecode_offset;
    enum standing standing = standing_of(heap, bytecode, places->before, inlining);
    enum standing standing_after = standing_of(heap, bytecode, places->after, inlining);

    if (standing == DOES_NOT_AGREE || standing_after == DOES_NOT_AGREE)
        return none;

    bool is_in_order = standing == standing_after && before <= after && after <= next &&
                       (before < next || !places->before.is_call) &&
                       standing == standing_of(heap, bytecode, places->next, inlining);
    struct v8_range offsets = {before, next};

    if (!is_in_order &&
        !v8_bytecode_loop(heap, bytecode, (struct v8_range){MIN(before, after), MAX(before, after)},
                          &offsets))
        return none;
    return v8_bytecode_positions(heap, bytecode, offsets);
}
