/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Some frames of one sample, and the reads that give each its `check`: first of their code objects,
 * and then, before 3.12, of the file names and names in those. Nothing is kept from one sample to
 * the next, since code may be replaced between any two. */
#pragma once

#include "runtime/python/layout.h"
#include "runtime/python/span.h"

/* The last place of a batch is kept for a fence, and so each list has room for its end. */
#define PYTHON_BATCH_ITEMS PYTHON_LIST_LEN

/* Where the span's lists start. The first two have an address for each item, and the third has each
 * file name once. */
#define PYTHON_CODES 0
#define PYTHON_NAMES PYTHON_LIST_LEN
#define PYTHON_FILES (2 * PYTHON_LIST_LEN)

/* The qualified names of 3.11 often have no hash, so this much of a text is read with its head. */
#define PYTHON_SHORT_TEXT_BYTES 96

enum python_item_kind {
    PYTHON_ITEM_CODE,
    PYTHON_ITEM_SHIM, /* its code is not to be shown */
    PYTHON_ITEM_FENCE,
};

/* A frame, whose code is in the list. */
struct __attribute__((may_alias)) python_item {
    uint64_t detail; /* or a fence's own address */
    uint64_t mix;    /* of what was read of its code, or 0 */
    uint8_t kind;
    uint8_t flags;
    uint8_t file; /* the index in the list of file names */
};

struct __attribute__((may_alias)) python_batch {
    struct python_span span;
    uint64_t count;
    struct python_item items[PYTHON_BATCH_ITEMS];

    uint64_t file_count;
    uint64_t last_file; /* that of the item before, which the next often shares */
    uint8_t last_file_index;
    uint64_t prints[PYTHON_LIST_COUNT * PYTHON_LIST_LEN]; /* of the strings in the lists */
    uint8_t file_hints[PYTHON_LIST_LEN]; /* by a hash of the address; never cleared, so checked */

    uint64_t print;                        /* the last that python_print_text made */
    uint8_t text[PYTHON_OBJECT_MAX_BYTES]; /* a part of one that goes past the span */
};

INLINE struct python_batch *python_batch(struct walk_home *home)
{
    return (struct python_batch *)python_span(home);
}

INLINE const struct python_offsets *python_offsets(struct walk_home *home)
{
    return &((const struct python_layout *)walker_layout(home))->offsets;
}

INLINE uint64_t python_list_index(uint64_t index)
{
    return walker_opaque(index) % PYTHON_LIST_LEN;
}

/* Makes it the last file. */
INLINE void python_add_file(struct python_batch *batch, uint64_t address)
{
    uint64_t *files = &batch->span.addresses[PYTHON_FILES];
    uint8_t *hint = &batch->file_hints[python_list_index(address * PYTHON_ODD >> 40)];
    uint64_t index = python_list_index(*hint);

    if (index >= batch->file_count || files[index] != address) {
        index = python_list_index(batch->file_count++);
        files[index] = address;
        files[index + 1] = 0;
        *hint = (uint8_t)index;
    }
    batch->last_file = address;
    batch->last_file_index = (uint8_t)index;
}

INLINE void python_read_code(struct walk_home *home, uint64_t index)
{
    const struct python_offsets *offsets = python_offsets(home);
    struct python_batch *batch = python_batch(home);
    struct python_item *item = &batch->items[index];
    uint64_t skip = offsets->code_first_line & ~7ULL;
    const uint8_t *object =
        python_view(home, PYTHON_CODES + index, skip, skip + PYTHON_CODE_BYTES, 0);

    if (!object) {
        item->mix = batch->span.addresses[PYTHON_NAMES + index] = 0;
        return;
    }

    struct python_code_identity code = {
        .file = python_word_in(object, offsets->code_file),
        .name = python_word_in(object, offsets->code_name),
        .lines = python_word_in(object, offsets->code_lines),
        .first_line = python_int_in(object, offsets->code_first_line),
    };

    item->mix = python_code_mix(&code);
    if (!offsets->code_version) {
        batch->span.addresses[PYTHON_NAMES + index] = code.name;
        if (code.file != batch->last_file)
            python_add_file(batch, code.file);
        item->file = batch->last_file_index;
        return;
    }
    item->mix ^= python_int_in(object, offsets->code_version);

    /* From 3.13 such a shim lies below an inlined call of __init__. */
    if (code.file == code.name && !code.first_line)
        item->kind = PYTHON_ITEM_SHIM;
}

WALKER_ROUTINE(python_read_codes, uint64_t count)
{
    WALKER_ENTER(0);

    struct python_batch *batch = python_batch(home);

    python_span_clear(&batch->span);
    batch->file_count = batch->last_file = 0;
    if (count < PYTHON_LIST_LEN)
        batch->span.addresses[PYTHON_NAMES + python_list_index(count)] = 0;
    PYTHON_ROLLED
    for (uint64_t index = 0; index < PYTHON_BATCH_ITEMS && index < walker_opaque(count); index++)
        python_read_code(home, index);
    return 0;
}

/* Mixes the next part of a text into the batch's print, and returns whether more follow. `bytes`
 * are left, and at least one. */
INLINE bool python_print_part(struct walk_home *home, uint64_t address, uint64_t bytes)
{
    struct python_batch *batch = python_batch(home);
    uint64_t size = python_min(bytes, PYTHON_OBJECT_MAX_BYTES);
    uint64_t last = walker_opaque((size - 1) & (PYTHON_OBJECT_MAX_BYTES - 8));
    const uint8_t *text = python_span_at(&batch->span, address);
    uint64_t print = batch->print;

    if (!python_span_holds(&batch->span, address, size)) {
        text = batch->text;
        if (!walker_read(home, address, batch->text,
                         (walker_opaque(size - 1) & (PYTHON_OBJECT_MAX_BYTES - 1)) + 1))
            return false;
    }
    for (uint64_t at = 0; at < PYTHON_OBJECT_MAX_BYTES - 8 && at < walker_opaque(last); at += 8)
        print = python_print_word(print, python_word_in(text, at));
    batch->print = python_print_word(print, python_word_in(text, last) & ~0ULL >> (-size % 8 * 8));
    return bytes > size;
}

/* For a string that is in the span, and has no hash. A routine returns only an int, so the print is
 * left in the batch. */
WALKER_ROUTINE(python_print_text, uint64_t address)
{
    WALKER_ENTER(0);

    const struct python_layout *layout = walker_layout(home);
    const struct python_offsets *offsets = &layout->offsets;
    const uint8_t *string = python_span_at(python_span(home), address);
    uint64_t len = python_word_in(string, offsets->string_len);
    uint32_t state = python_int_in(string, offsets->string_state);
    bool is_ascii = state >> (layout->string_ascii_bit & 7) & 1;
    uint64_t text = address + (is_ascii ? offsets->string_ascii_data : offsets->string_wide_data);
    uint64_t bytes = python_print_bytes(len, state >> (layout->string_kind_bit & 7) & 7);

    python_batch(home)->print = len;
    for (uint64_t at = 0; bytes && at < PYTHON_PRINT_MAX_BYTES; at += PYTHON_OBJECT_MAX_BYTES) {
        if (!python_print_part(home, text + at, bytes - at))
            break;
    }
    return 0;
}

/* For the string at an index of the lists. It is 0 for one that could not be read. */
INLINE uint64_t python_print_string(struct walk_home *home, uint64_t index)
{
    const struct python_layout *layout = walker_layout(home);
    uint64_t address = python_span(home)->addresses[index];

    if (python_is_static(&layout->statics, address))
        return 0;

    const uint8_t *string =
        python_view(home, index, 0, layout->offsets.string_ascii_data, PYTHON_SHORT_TEXT_BYTES);
    uint64_t hash = string ? python_word_in(string, layout->offsets.string_hash) : 0;

    if (hash != PYTHON_NO_HASH)
        return hash;
    WALKER_CALL(python_print_text, address);
    return python_batch(home)->print;
}

/* One routine takes the files and then the names, since code that has just run is much faster. */
WALKER_ROUTINE(python_read_strings, uint64_t list, uint64_t count)
{
    WALKER_ENTER(0);

    struct python_batch *batch = python_batch(home);

    list = walker_opaque(list) & (PYTHON_NAMES | PYTHON_FILES);
    PYTHON_ROLLED
    for (uint64_t index = 0; index < PYTHON_LIST_LEN && index < walker_opaque(count); index++)
        batch->prints[list + index] = python_print_string(home, list + index);
    return 0;
}

INLINE uint32_t python_item_check(const struct python_batch *batch, uint64_t index)
{
    const struct python_item *item = &batch->items[index];
    uint64_t mix = item->mix;

    if (mix && batch->file_count)
        mix ^= python_code_texts(batch->prints[PYTHON_NAMES + index],
                                 batch->prints[PYTHON_FILES + item->file % PYTHON_LIST_LEN]);
    return python_mix_check(mix);
}

/* Reads all that python_item_check needs. */
INLINE void python_read_batch(struct walk_home *home)
{
    struct python_batch *batch = python_batch(home);

    WALKER_CALL(python_read_codes, batch->count);
    if (!batch->file_count)
        return;
    python_span_clear(&batch->span);
    WALKER_CALL(python_read_strings, PYTHON_FILES, batch->file_count);
    WALKER_CALL(python_read_strings, PYTHON_NAMES, batch->count);
}
