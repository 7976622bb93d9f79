#include "capture/sources/off_cpu/off_cpu_ledger.h"

#include <stdlib.h>
#include <sys/param.h>

#include "capture/bpf/source.h"

struct account {
    uint64_t since_ns;   /* of the span */
    uint64_t counted_ns; /* up to here */
    uint64_t seen_ns;    /* the last cut that found it open */
    bool has_counted_unsampled;
    struct held_stack *stack;
};

static void free_account(struct account *account)
{
    if (account)
        held_stack_release(account->stack);
    free(account);
}

static struct account *open_account(struct ledger *ledger, uint64_t thread, uint64_t since_ns,
                                    const struct captured_sample *sample)
{
    struct account *account = xcalloc(1, sizeof(*account));

    account->since_ns = account->counted_ns = since_ns;
    account->stack = held_stack_new(sample->head, sample->kernel, sample->user, sample->runtime,
                                    sample->cgroup_names);

    struct account *old = u64_map_put(&ledger->accounts, thread, account);

    /* The same wait, with its stack taken again. */
    if (old && old->since_ns == since_ns) {
        account->counted_ns = old->counted_ns;
        account->seen_ns = old->seen_ns;
        account->has_counted_unsampled = old->has_counted_unsampled;
    }
    free_account(old);
    return account;
}

void ledger_hold(struct ledger *ledger, uint64_t thread, uint64_t since_ns,
                 const struct captured_sample *sample)
{
    /* Only lost records leave more accounts than there are threads, and only until a cut. */
    if (ledger->accounts.len >= 2 * ledger->max_threads)
        return;

    struct account *account = open_account(ledger, thread, since_ns, sample);
    struct captured_sample walk = *sample;

    if (!sample->copy || !bpf_capture_accepts(ledger->capture, sample))
        return;
    account->stack->head.count = 0;
    walk.head = &account->stack->head;
    walk.held = account->stack;
    bpf_capture_pass(ledger->capture, &walk);
}

static struct account *account_of(struct ledger *ledger, uint64_t thread,
                                  const struct thread_span *span)
{
    struct account *account = u64_map_get(&ledger->accounts, thread);

    if (account && account->since_ns == span->since_ns)
        return account;

    struct sample head = span->sample;
    struct captured_sample sample = {.head = &head};

    if (span->state == THREAD_RUNNING || span->lacks_stack)
        sample_drop_stacks(&head);
    if (!bpf_capture_look_up(ledger->capture, &sample, &head) ||
        (span->is_held && span->state != THREAD_RUNNING))
        head.stack_end = STACK_LOST;
    return open_account(ledger, thread, span->since_ns, &sample);
}

static void count(struct ledger *ledger, struct held_stack *stack, enum thread_state state,
                  uint64_t weight, uint64_t time_ns, bool has_stack)
{
    struct sample head = stack->head;
    struct captured_sample sample = {.head = &head, .cgroup_names = stack->cgroup_names};

    if (!weight)
        return;
    head.source = state == THREAD_RUNNING ? SOURCE_CLOCK : SOURCE_OFF_CPU;
    head.count = 1;
    head.weight = weight;
    head.detail = state;
    head.time_ns = time_ns;
    if (!has_stack)
        sample_drop_stacks(&head);
    else if (head.stack_end == STACK_LOST)
        sample.is_lost = true;
    else
        sample.held = stack;
    sample.loss = LOSS_RING_FULL;
    bpf_capture_add_sample(ledger->capture, &sample);
}

static void count_until(struct ledger *ledger, struct account *account,
                        const struct thread_span *span, uint64_t end_ns, uint64_t scale)
{
    uint64_t from_ns = account->counted_ns;
    uint64_t ran_ns = account->has_counted_unsampled ? 0 : span->unsampled_ns;
    bool is_running = span->state == THREAD_RUNNING;

    end_ns = MAX(end_ns, from_ns);
    account->has_counted_unsampled = true;
    if (ledger->config->is_wall) {
        ran_ns += is_running ? end_ns - from_ns : 0;
        count(ledger, account->stack, THREAD_RUNNING, ran_ns, end_ns, false);
    }

    bool has_stack = end_ns - span->since_ns >= ledger->config->min_wait_ns;
    uint64_t woken_ns = span->woken_ns ? MIN(MAX(span->woken_ns, from_ns), end_ns) : end_ns;

    /* A wait that is too short so far may yet grow long enough. */
    if (!has_stack && !ledger->config->is_wall)
        return;
    account->counted_ns = end_ns;
    if (is_running)
        return;
    count(ledger, account->stack, span->state, scale * (woken_ns - from_ns), end_ns, has_stack);
    count(ledger, account->stack, THREAD_RUNNABLE, scale * (end_ns - woken_ns), end_ns, has_stack);
}

void ledger_end_span(struct ledger *ledger, const struct span_record *record)
{
    const struct thread_span *open = u64_map_get(&ledger->open, record->thread);

    if (open && open->since_ns <= record->span.since_ns)
        u64_map_remove(&ledger->open, record->thread);
    count_until(ledger, account_of(ledger, record->thread, &record->span), &record->span,
                record->end_ns, record->scale);
    free_account(u64_map_remove(&ledger->accounts, record->thread));
}

void ledger_begin_cut(struct ledger *ledger, const uint64_t *threads, struct thread_span *spans,
                      size_t count)
{
    for (size_t i = 0; i < count; i++)
        u64_map_put(&ledger->open, threads[i], &spans[i]);
}

static bool keep_if_open(void *value, void *cut_ns)
{
    struct account *account = value;

    if (MAX(account->seen_ns, account->since_ns) >= *(const uint64_t *)cut_ns)
        return true;
    free_account(account);
    return false;
}

void ledger_end_cut(struct ledger *ledger, uint64_t cut_ns)
{
    U64_MAP_FOR_EACH(slot, &ledger->open) {
        const struct thread_span *span = slot->value;

        if (span->since_ns >= cut_ns || (span->state == THREAD_RUNNING && !ledger->config->is_wall))
            continue;

        struct account *account = account_of(ledger, slot->key, span);

        account->seen_ns = cut_ns;
        count_until(ledger, account, span, cut_ns, 1);
    }
    u64_map_free(&ledger->open);
    u64_map_retain(&ledger->accounts, keep_if_open, &cut_ns);
}

void ledger_clear(struct ledger *ledger)
{
    U64_MAP_FOR_EACH(slot, &ledger->accounts)
        free_account(slot->value);
    u64_map_free(&ledger->accounts);
}
