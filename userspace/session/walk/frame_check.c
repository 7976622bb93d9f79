#include "session/walk/frame_check.h"

#include <stdlib.h>
#include <sys/param.h>

#include "abi/heap.h"

struct checked_sample {
    struct builder *builder;
    struct sample head;
    struct captured_sample sample; /* kept once it has waited */
    size_t depth;                  /* of the next user frame to check */
    uint64_t awaited_chunk;
    struct caller_gaps gaps;
    struct caller_gaps injected; /* frames that Go put on top of an instruction, with no call */
};

struct frame_check {
    struct resolver *resolver;
    struct table_cache *tables;
    VEC(struct checked_sample) waiting;
    size_t waiting_bytes;
    size_t waiting_max_bytes;
};

struct frame_check *frame_check_new(struct resolver *resolver, struct table_cache *tables,
                                    size_t waiting_max_bytes)
{
    struct frame_check *check = xcalloc(1, sizeof(*check));

    *check = (struct frame_check){resolver, tables, .waiting_max_bytes = waiting_max_bytes};
    return check;
}

static size_t waiting_bytes(const struct captured_sample *sample)
{
    return sizeof(struct checked_sample) + captured_sample_bytes(sample);
}

void frame_check_free(struct frame_check *check)
{
    if (!check)
        return;
    VEC_FOR_EACH(checked, &check->waiting)
        captured_sample_release(&checked->sample);
    VEC_FREE(&check->waiting);
    free(check);
}

static void end_here(struct checked_sample *checked, uint32_t end)
{
    checked->sample.user.len = checked->depth;
    checked->head.stack_end = (uint16_t)end;
}

/* The sampler takes every caller for a call site, a byte before the address that it found. */
static uint64_t caller_at(const struct checked_sample *checked, size_t index)
{
    return checked->sample.user.frames[index] + caller_gaps_has(&checked->injected, index);
}

/* Returns false where a table has yet to be read. */
static bool advance(struct frame_check *check, struct checked_sample *checked)
{
    struct process_table *processes = check->resolver->processes;
    struct sample *head = &checked->head;
    struct chain callers = checked->sample.user;
    struct process *process =
        process_table_resolve(processes, head->pid, head->image, head->time_ns);

    /* The kernel's own walk does not say why it ended. Its last frame may be the thread's entry. */
    bool may_be_whole = head->stack_end == TRUNCATED_KERNEL_WALK && callers.len;

    /* A walk that broke off took no step out of its last frame. */
    for (; checked->depth < callers.len + (head->stack_end == STACK_WHOLE || may_be_whole);
         checked->depth++) {
        size_t depth = checked->depth;
        uint64_t address = depth ? caller_at(checked, depth - 1) : head->user_leaf;
        const struct mapped_range *range =
            process_table_locate(processes, process, address, head->time_ns, !depth);
        uint32_t reason = TRUNCATED_NOT_CODE;
        const struct unwind_rule *rule =
            range ? table_cache_find_rule(check->tables, range->mapping, address, &reason,
                                          &checked->awaited_chunk)
                  : NULL;

        if (!rule && reason == STACK_NEEDS_TABLE)
            return false;
        if (may_be_whole && rule && rule->kind == RULE_ENTRY)
            head->stack_end = STACK_WHOLE;
        else if (may_be_whole && depth == callers.len)
            break;
        if (!rule || rule->kind == RULE_ENTRY) {
            end_here(checked, rule ? head->stack_end : reason);
            break;
        }

        bool is_at_edge = !depth && head->leaf_is_at_edge;

        if (is_at_edge ? !unwind_rule_allows_edge_step(rule) : unwind_rule_may_reuse_fp(rule)) {
            end_here(checked, rule->kind == RULE_UNREAD ? TRUNCATED_NO_FILE : TRUNCATED_NO_RULE);
            break;
        }
        if (!is_at_edge && !unwind_rule_keeps_frame(rule))
            caller_gaps_add(&checked->gaps, depth);
        else if (rule->kind == RULE_INJECTED)
            caller_gaps_add(&checked->injected, depth);
    }
    return true;
}

static void complete(struct frame_check *check, struct checked_sample *checked)
{
    struct captured_sample sample = checked->sample;
    uint64_t callers[USER_MAX_FRAMES];

    sample.user = (struct chain){callers, MIN(sample.user.len, ARRAY_LEN(callers))};
    for (size_t i = 0; i < sample.user.len; i++)
        callers[i] = caller_at(checked, i);
    sample.head = &checked->head;
    sample.gaps = &checked->gaps;
    resolver_add(check->resolver, checked->builder, &sample, SIZE_MAX);
}

void frame_check_add(struct frame_check *check, struct builder *builder,
                     const struct captured_sample *sample)
{
    const struct sample *head = sample->head;

    /* A probe of a program takes its first caller from the call itself. */
    bool is_probed =
        head->source == SOURCE_HEAP ? head->detail & HEAP_AT_EDGE : head->source == SOURCE_PROBE;
    bool is_at_entry = is_probed && !head->kernel_leaf && sample->user.len;
    struct checked_sample checked = {builder, *head, *sample, .depth = is_at_entry};

    if (advance(check, &checked)) {
        complete(check, &checked);
    } else if (check->waiting_bytes + waiting_bytes(sample) > check->waiting_max_bytes) {
        end_here(&checked, TRUNCATED_NO_TABLE);
        complete(check, &checked);
    } else {
        checked.sample = captured_sample_keep(&checked.sample);
        check->waiting_bytes += waiting_bytes(sample);
        VEC_PUSH(&check->waiting, checked);
        builder_expect_sample(builder);
    }
}

void frame_check_note_table(struct frame_check *check, uint64_t chunk)
{
    size_t kept = 0;

    VEC_FOR_EACH(checked, &check->waiting) {
        size_t bytes = waiting_bytes(&checked->sample);

        if (checked->awaited_chunk != chunk || !advance(check, checked)) {
            check->waiting.items[kept++] = *checked;
            continue;
        }
        complete(check, checked);
        builder_got_sample(checked->builder);
        check->waiting_bytes -= bytes;
        captured_sample_release(&checked->sample);
    }
    check->waiting.len = kept;
    if (!kept)
        VEC_FREE(&check->waiting);
}

uint64_t frame_check_oldest_ns(const struct frame_check *check)
{
    uint64_t oldest_ns = UINT64_MAX;

    VEC_FOR_EACH(checked, &check->waiting)
        oldest_ns = MIN(oldest_ns, checked->head.time_ns);
    return oldest_ns;
}
