/* Reads instructions and data by address, on a region's canvas or anywhere else in its file. */
#pragma once

#include "unwind/canvas.h"
#include "unwind/cfi_bytes.h"
#include "unwind/trace/instruction.h"

struct code_reader {
    const struct machine_code *region;
    struct cfi_window window; /* over the region's segment */
    size_t *steps_left;       /* the instructions that it will still decode */
};

static inline struct code_reader code_reader_open(const struct machine_code *region, size_t *steps)
{
    return (struct code_reader){region, {.bytes = &region->segment}, steps};
}

static inline void code_reader_close(struct code_reader *reader)
{
    cfi_window_free(&reader->window);
}

static inline bool code_reader_has(const struct code_reader *reader, uint64_t address)
{
    return address - reader->region->segment.address < reader->region->segment.size_bytes;
}

static inline bool code_reader_spend(struct code_reader *reader)
{
    return *reader->steps_left && (*reader->steps_left)--;
}

/* FLOW_INVALID outside the segment, and once the steps are used up. */
static inline struct instruction code_reader_decode(struct code_reader *reader, uint64_t address)
{
    const struct machine_code *region = reader->region;
    uint64_t position = address - region->address;

    if (!code_reader_spend(reader))
        return (struct instruction){.len = 1, .flow = FLOW_INVALID, .via = NO_REGISTER};
    if (position < region->code.len && region->code.len - position >= INSTRUCTION_MAX_BYTES)
        return instruction_decode(region->code, position);
    return instruction_decode(
        cfi_window_read(&reader->window, address - region->segment.address, INSTRUCTION_MAX_BYTES),
        0);
}
