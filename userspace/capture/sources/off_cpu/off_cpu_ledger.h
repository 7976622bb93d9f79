/* Counts the spans that the kernel leaves to userspace, and keeps their stacks meanwhile.
 * abi/off_cpu.h says which those are. */
#pragma once

#include "abi/off_cpu.h"
#include "base/u64_map.h"
#include "capture/capture.h"

struct bpf_capture;

/* Set the first three; the rest starts as zeros. */
struct ledger {
    struct bpf_capture *capture;
    const struct off_cpu_config *config;
    size_t max_threads;
    struct u64_map accounts; /* by thread */
    struct u64_map open;     /* during a cut: its spans that are not known to have ended */
};

/* Keeps the stacks of `sample` for the span of `thread` that began at `since_ns`. A copy in it goes
 * to be walked now, unless a filter refuses the sample. */
void ledger_hold(struct ledger *ledger, uint64_t thread, uint64_t since_ns,
                 const struct captured_sample *sample);

void ledger_end_span(struct ledger *ledger, const struct span_record *record);

/* Counts open spans up to the cut. They were read while threads ran on, so between these two calls
 * every record that was sent by then must reach ledger_end_span. `spans` is borrowed until then. */
void ledger_begin_cut(struct ledger *ledger, const uint64_t *threads, struct thread_span *spans,
                      size_t count);
void ledger_end_cut(struct ledger *ledger, uint64_t cut_ns);

/* Forgets every span. The ledger can be used again. */
void ledger_clear(struct ledger *ledger);
