/* All that the agent reports about itself. */
#pragma once

#include <stdbool.h>

#include "agent/heap/heap_readings.h"
#include "agent/heap/oom_kills.h"
#include "agent/pods/pods.h"
#include "agent/push/push.h"
#include "capture/measures.h"
#include "session/stats.h"
#include "store/store.h"

struct agent_status {
    struct session_stats session; /* they go on counting across a reload */
    bool is_ready;                /* it is sampling */
    bool is_stalled;              /* no interval has been finished for far too long */
    struct measures measures;
    uint64_t intervals;
    const uint64_t *stream_samples; /* by stream_id; NULL in a mode that replaces the streams */
    uint64_t profiles_awaiting_names;
    uint64_t reloads;
    uint64_t reload_failures;
    bool has_heap;
    struct heap_readings heap;
    struct oom_kills_stats oom;
    bool has_store;
    struct store_stats store;
    bool has_push[PUSH_PROTOCOL_COUNT];
    struct push_stats push[PUSH_PROTOCOL_COUNT];
    bool has_pods;
    struct pods_stats pods;
};
