#include "unwind/canvas.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NUMBER_OF_NONE 0
#define NUMBER_OF_UNSUPPORTED 1

void canvas_init(struct canvas *canvas)
{
    static const struct unwind_rule first_rules[] = {
        [NUMBER_OF_NONE] = {.kind = RULE_NONE},
        [NUMBER_OF_UNSUPPORTED] = {.kind = RULE_UNSUPPORTED},
    };

    *canvas = (struct canvas){.cells = xcalloc(CANVAS_BYTES, sizeof(*canvas->cells))};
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
    const uint16_t *cells = canvas->cells + CANVAS_MARGIN_BYTES;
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
        while (offset < CHUNK_BYTES && cells[offset] == number)
            offset++;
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

    for (to = MIN(to, region->code.len); from < to; from++) {
        if (cells[from] == NUMBER_OF_NONE)
            cells[from] = number;
    }
}

struct unwind_rule region_rule(const struct machine_code *region, size_t position)
{
    return rule_of(region->canvas,
                   position < region->code.len ? cells_of(region)[position] : NUMBER_OF_NONE);
}

bool region_next_gap(const struct machine_code *region, size_t *from, size_t *to)
{
    const uint16_t *cells = cells_of(region);
    size_t len = region->code.len;
    size_t position = *from;

    while (position < len && cells[position] != NUMBER_OF_NONE)
        position++;
    *from = position;
    while (position < len && cells[position] == NUMBER_OF_NONE)
        position++;
    *to = position;
    return *from < len;
}
