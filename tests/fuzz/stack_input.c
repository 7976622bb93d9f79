#include "stack_input.h"

#include <sys/param.h>

#include "base/cursor.h"

#define SEED_SP 0x7ffc00001000
#define SEED_WORDS 96

struct stack_copy *stack_input_copy(struct span bytes, struct stack_input *input)
{
    struct cursor cursor = cursor_over(bytes);

    cursor_read(&cursor, input, sizeof(*input));

    uint64_t start = MIN(input->registers[ARCH_SP_REGISTER], INT64_MAX);
    size_t skipped = start % ARCH_PAGE_BYTES;
    size_t len = MIN(cursor_left(&cursor), (size_t)COPY_MAX_PAGES * ARCH_PAGE_BYTES - skipped);
    struct stack_copy *copy = xcalloc(1, sizeof(*copy) + skipped + len);

    copy->state = walk_state_at(input->ip, input->registers);
    memcpy(copy->sampled, input->registers, sizeof(copy->sampled));
    copy->entry_sp = input->entry_sp;
    copy->start = start;
    copy->end = start + len;
    copy->present_pages = ~input->absent_pages;
    copy->reaches_top = input->reaches_top & 1;
    if (input->reaches_top & 2 && skipped + len > ARCH_PAGE_BYTES && start < INT64_MAX / 2) {
        copy->gap = (struct stack_gap){start - skipped + ARCH_PAGE_BYTES, ARCH_PAGE_BYTES};
        copy->end += copy->gap.bytes;
    }
    cursor_read(&cursor, copy->bytes + skipped, len);
    return copy;
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    const struct unwind_table *table = context;
    const struct unwind_row *row = &unwind_table_rows(table)[address % table->row_count];
    const struct unwind_rule *rule = unwind_table_find(table, row->offset);

    *reason = STACK_UNFINISHED;
    REQUIRE(rule == &table->rules[row->rule]);
    return rule;
}

void stack_input_walk(struct span bytes, const struct unwind_table *table)
{
    struct stack_input input;
    AUTO_FREE struct stack_copy *copy = stack_input_copy(bytes, &input);
    struct replay_frames frames = {0};

    for (uint64_t i = 0; i < MIN(table->row_count, 16); i++) {
        struct walk_state state = walk_state_at(input.ip + i, input.registers);

        frames.len = 0;
        REQUIRE(replay_walk(copy, &state, &frames, find_rule, (void *)table) != STACK_UNFINISHED);
        REQUIRE(frames.len <= ARRAY_LEN(frames.callers));
    }
}

void stack_input_seed(struct bytes *out)
{
    struct stack_input input = {.ip = 0x401000, .entry_sp = SEED_SP + 8 * SEED_WORDS};

    for (size_t i = 0; i < ARCH_REGISTER_COUNT; i++)
        input.registers[i] = i == ARCH_SP_REGISTER ? SEED_SP : SEED_SP + 32;
    VEC_APPEND(out, &input, sizeof(input));
    for (uint64_t i = 0; i < SEED_WORDS; i++) {
        uint64_t word = i % 2 ? 0x401000 + 7 * i : SEED_SP + 8 * (i + 6);

        VEC_APPEND(out, &word, sizeof(word));
    }
}
