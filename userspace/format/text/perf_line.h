/* The kinds of line in `perf script` text. `perf script -F` chooses which fields are printed, but
 * not their order, and the text does not say which it has. Where a word could be either of two
 * fields, the width that perf pads it to decides. So lines come untrimmed, and results point into
 * them. */
#pragma once

#include "format/text/text_input.h"

/* "[comm] [[pid/]tid] [[cpu]] [misc] [date time] [seconds:] [period] [event:] ..." */
struct perf_header {
    struct span comm, event;
    struct span rest; /* further fields; with no call graph, the sample's one frame is among them */
    int64_t pid, tid, period;
    uint64_t time_ns;
    uint32_t cpu;
    bool has_ids, has_time, has_period;
};

/* Takes only a header that has a time. */
bool perf_header_parse_timed(struct span line, struct perf_header *out);

/* Any line passes for a header without a time, so the caller must know that it is one. */
struct perf_header perf_header_parse_untimed(struct span line);

/* Whether it is named as "group:name", and not as "cycles:u". */
bool perf_event_is_tracepoint(struct span event);

/* "address [symbol[+0xoffset]] [(module[+0xoffset])]" */
struct perf_frame {
    uint64_t address;
    struct span symbol, module;
    struct span text; /* all of it */
};

/* A line of a call graph. */
bool perf_frame_parse(struct span line, struct perf_frame *out);

/* The frame among a header's further fields, as perf pads it. */
bool perf_frame_find(struct span fields, struct perf_frame *out);

/* Whether it is a field that perf puts on a line of its own after a header or a frame: a source
 * line, registers, instructions, branches and the like. */
bool perf_line_is_extra(struct span line);

/* Whether it is one of the warnings that perf prints among the samples, or on stderr. */
bool perf_line_is_notice(struct span line);
