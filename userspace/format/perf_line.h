/* The two kinds of line in `perf script` text. Lines come trimmed, and results point into them. */
#pragma once

#include "format/text_input.h"

/* "comm [pid/]tid [[cpu]] [time:] [period] [event:] ...", with a time or an event or both. */
struct perf_header {
    struct span comm, event;
    struct span rest; /* a tracepoint's fields, or the one frame of a sample with no call graph */
    int64_t pid, tid, period;
    uint64_t time_ns;
    uint32_t cpu;
    bool has_time, has_period;
};

bool perf_header_parse(struct span line, struct perf_header *out);

/* "address symbol[+0xoffset] [(module)]" */
struct perf_frame {
    uint64_t address;
    struct span symbol, module;
};

bool perf_frame_parse(struct span line, struct perf_frame *out);
