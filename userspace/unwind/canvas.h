/* A chunk's table while it is being built: a rule for each byte, so that sources can fill each
 * other's gaps in any order. It has a margin on both sides, so that a stub which lies across the
 * edge of a chunk is seen whole, and room for a lead, in which the function that the chunk cuts may
 * begin. */
#pragma once

#include "base/intern.h"
#include "unwind/cfi_bytes.h"
#include "unwind/table.h"

#define CANVAS_MARGIN_BYTES 1024
#define CANVAS_LEAD_BYTES (32 * KIB)
#define CANVAS_MAX_STEPS 400000
#define CANVAS_BYTES (CANVAS_LEAD_BYTES + CHUNK_BYTES + CANVAS_MARGIN_BYTES)

struct canvas {
    struct intern rules;
    uint16_t *cells;   /* CANVAS_BYTES numbers of rules; 0 is RULE_UNKNOWN */
    size_t steps_left; /* the instructions that tracing may still follow */
};

/* The part of one executable segment that lies on a canvas. Positions count from its start. */
struct machine_code {
    struct canvas *canvas;
    size_t first_cell;
    uint64_t address;
    struct span code;
    struct cfi_bytes segment; /* all of it */
    bool starts_segment;
    bool is_go;                        /* and its function table cannot be read */
    uint64_t entry_address;            /* the file's, or 0 */
    const uint64_t *section_addresses; /* where sections of code begin */
    size_t section_count;
    uint64_t got_start; /* of the slots that hold imports; all addresses where nothing tells */
    uint64_t got_end;
};

#define AUTO_CANVAS AUTO(canvas_free)

void canvas_init(struct canvas *canvas);
void canvas_free(struct canvas *canvas);

/* The table of the chunk, without lead and margin. Caller frees. */
struct unwind_table *canvas_to_table(const struct canvas *canvas);

/* Leaves alone the bytes that have a rule, and ignores those past the region. */
void region_fill(const struct machine_code *region, size_t from, size_t to,
                 struct unwind_rule rule);

/* Takes the rules of these bytes away again. */
void region_clear(const struct machine_code *region, size_t from, size_t to);

struct unwind_rule region_rule(const struct machine_code *region, size_t position);

static inline bool region_has_rule(const struct machine_code *region, size_t position)
{
    return position < region->code.len && region->canvas->cells[region->first_cell + position];
}

/* The first byte without a rule at or after `from`, or the region's end. */
size_t region_skip_rules(const struct machine_code *region, size_t from);

/* Finds the first run of bytes without a rule at or after `*from`. */
bool region_next_gap(const struct machine_code *region, size_t *from, size_t *to);
