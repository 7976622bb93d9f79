#include "unwind/canvas.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NUMBER_OF_UNKNOWN 0
#define NUMBER_OF_UNSUPPORTED 1

/* Cells are searched and filled eight at a time. */
typedef uint16_t cell_group __attribute__((vector_size(16), aligned(2), may_alias));
typedef uint64_t group_halves __attribute__((vector_size(16)));

#define GROUP_CELLS (sizeof(cell_group) / sizeof(uint16_t))

/* Returns the first position at which a cell has `number`, or has not; `to` if there is none. */
static inline size_t find_cell(const uint16_t *cells, size_t from, size_t to, uint16_t number,
                               bool has)
{
    for (; from + GROUP_CELLS <= to; from += GROUP_CELLS) {
        cell_group group = *(const cell_group *)(cells + from);
        group_halves found = (group_halves)(has ? group == number : group != number);

        if (found[0])
            return from + (size_t)__builtin_ctzll(found[0]) / 16;
        if (found[1])
            return from + GROUP_CELLS / 2 + (size_t)__builtin_ctzll(found[1]) / 16;
    }
    while (from < to && (cells[from] == number) != has)
        from++;
    return from;
}

void canvas_init(struct canvas *canvas)
{
    static const struct unwind_rule first_rules[] = {
        [NUMBER_OF_UNKNOWN] = {.kind = RULE_UNKNOWN},
        [NUMBER_OF_UNSUPPORTED] = {.kind = RULE_UNSUPPORTED},
    };

    *canvas = (struct canvas){.cells = xcalloc(CANVAS_BYTES, sizeof(*canvas->cells)),
                              .steps_left = CANVAS_MAX_STEPS};
    for (size_t i = 0; i < ARRAY_LEN(first_rules); i++)
        intern_add(&canvas->rules, &first_rules[i], sizeof(first_rules[i]));
}

void canvas_free(struct canvas *canvas)
{
    intern_free(&canvas->rules);
    free(TAKE(canvas->cells));
}

static uint16_t number_of(struct canvas *canvas, const struct unwind_rule *rule)
{
    uint32_t number;

    if (intern_count(&canvas->rules) < CHUNK_MAX_RULES)
        return (uint16_t)intern_add(&canvas->rules, rule, sizeof(*rule));
    if (intern_find(&canvas->rules, rule, sizeof(*rule), &number))
        return (uint16_t)number;
    return NUMBER_OF_UNSUPPORTED;
}

static struct unwind_rule rule_of(const struct canvas *canvas, uint16_t number)
{
    struct unwind_rule rule;

    memcpy(&rule, intern_get(&canvas->rules, number).data, sizeof(rule));
    return rule;
}

struct unwind_table *canvas_to_table(const struct canvas *canvas)
{
    const uint16_t *cells = canvas->cells + CANVAS_LEAD_BYTES;
    uint16_t renumbered[CHUNK_MAX_RULES] = {0}; /* plus one */
    AUTO_VEC VEC(struct unwind_row) rows = {0};
    struct unwind_table header = {0};
    struct bytes table = {0};

    VEC_APPEND(&table, &header, sizeof(header));
    for (size_t offset = 0; offset < CHUNK_BYTES;) {
        uint16_t number = cells[offset];

        if (!renumbered[number]) {
            struct unwind_rule rule = rule_of(canvas, number);

            VEC_APPEND(&table, &rule, sizeof(rule));
            renumbered[number] = (uint16_t)++header.rule_count;
        }
        VEC_PUSH(&rows, (struct unwind_row){(uint16_t)offset, (uint16_t)(renumbered[number] - 1)});
        offset = find_cell(cells, offset, CHUNK_BYTES, number, false);
    }
    header.row_count = (uint32_t)rows.len;
    VEC_APPEND(&table, rows.items, rows.len * sizeof(*rows.items));
    memcpy(table.items, &header, sizeof(header));
    return (struct unwind_table *)table.items;
}

static uint16_t *cells_of(const struct machine_code *region)
{
    return region->canvas->cells + region->first_cell;
}

void region_fill(const struct machine_code *region, size_t from, size_t to, struct unwind_rule rule)
{
    uint16_t number = number_of(region->canvas, &rule);
    uint16_t *cells = cells_of(region);

    for (to = MIN(to, region->code.len); from < to && to - from >= GROUP_CELLS;
         from += GROUP_CELLS) {
        cell_group *group = (cell_group *)(cells + from);

        *group |= (cell_group)(*group == NUMBER_OF_UNKNOWN) & number;
    }
    for (; from < to; from++) {
        if (cells[from] == NUMBER_OF_UNKNOWN)
            cells[from] = number;
    }
}

void region_clear(const struct machine_code *region, size_t from, size_t to)
{
    for (to = MIN(to, region->code.len); from < to; from++)
        cells_of(region)[from] = NUMBER_OF_UNKNOWN;
}

struct unwind_rule region_rule(const struct machine_code *region, size_t position)
{
    return rule_of(region->canvas,
                   position < region->code.len ? cells_of(region)[position] : NUMBER_OF_UNKNOWN);
}

size_t region_skip_rules(const struct machine_code *region, size_t from)
{
    return find_cell(cells_of(region), from, region->code.len, NUMBER_OF_UNKNOWN, true);
}

bool region_next_gap(const struct machine_code *region, size_t *from, size_t *to)
{
    const uint16_t *cells = cells_of(region);
    size_t len = region->code.len;

    *from = find_cell(cells, *from, len, NUMBER_OF_UNKNOWN, true);
    *to = find_cell(cells, *from, len, NUMBER_OF_UNKNOWN, false);
    return *from < len;
}
