/* What this host lets us do, and the command that mends what it does not.
 *
 * Facts are gathered once (host_facts.h); each check is a pure function of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "host/host_facts.h"

enum host_verdict {
    HOST_OK,
    HOST_WARN, /* sampling works, but profiles are poorer */
    HOST_FAIL, /* sampling cannot work */
};

struct host_finding {
    const char *check;
    enum host_verdict verdict;
    char state[256];
    char fix[256]; /* "" when the verdict is HOST_OK */
};

/* Checks are ordered so that the first failure is the root cause of the later ones. */
size_t host_check_count(void);
struct host_finding host_check(size_t index, const struct host_facts *facts);

/* The first check that prevents sampling, as one line with its fix, or NULL. */
MUST_USE struct error *host_first_failure(const struct host_facts *facts);

/* host_first_failure for this host, now. `errnum` is what a start failed with, or 0. */
MUST_USE struct error *host_diagnose(int errnum);

/* Whether an errno of bpf or perf_event_open means that the call is not allowed, or not there. */
bool host_is_refusal(int errnum);

/* For the end of a line that says why BPF failed: how to do without privileges, or "". */
const char *host_perf_alternative(void);

/* Why plain perf events were refused, as one line with its fix. */
MUST_USE struct error *host_explain_perf(const struct host_facts *facts,
                                         const struct error *refusal);
MUST_USE struct error *host_diagnose_perf(const struct error *refusal);

/* With a missing or foreign /proc the sampler loads well, but names would come from the wrong
 * processes. So this one check comes before every start. */
MUST_USE struct error *host_require_own_proc(void);

/* Whether bpf_probe_read_user can deadlock this kernel when a perf interrupt calls it. */
bool host_user_reads_can_deadlock(void);

/* Whether a tracing program may safely add to a BPF hash map that is not allocated in advance. */
bool host_maps_can_grow(void);
