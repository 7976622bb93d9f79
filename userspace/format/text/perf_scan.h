/* Picks the headers and frames out of `perf script` text, and passes over all else that perf
 * prints. */
#pragma once

#include "format/text/perf_line.h"

/* What a file's headers can be known by. */
enum perf_style {
    PERF_STYLE_NONE, /* it is no text of perf's */
    PERF_STYLE_TIMED,
    PERF_STYLE_EVENT, /* they have no time, but an event */
    PERF_STYLE_BARE,  /* they have neither, and may be empty */
};

enum perf_item_kind {
    PERF_ITEM_END,
    PERF_ITEM_HEADER,
    PERF_ITEM_FRAME,   /* of the latest header's call graph, leaf first */
    PERF_ITEM_INLINED, /* the latest frame is an inlined call, which its own line did not say */
};

struct perf_item {
    enum perf_item_kind kind;
    struct perf_header header;
    struct perf_frame frame;
};

struct perf_scan {
    struct text_lines lines;
    enum perf_style style;
    int64_t lost_count; /* by the lines of --show-lost-events so far */

    /* The rest is private. */
    enum {
        PERF_AT_START,
        PERF_AFTER_HEADER,
        PERF_AFTER_FRAME,
        PERF_AFTER_FRAMES, /* and after their further fields */
        PERF_AFTER_RECORD, /* that is no sample */
    } place;
    size_t previous_line;
    bool is_in_notice, is_headless, is_in_tracepoint, has_ids, has_modules, has_tabs;
    bool has_adjacent_frames;
};

struct perf_scan perf_scan_start(struct span content);

MUST_USE struct error *perf_scan_next(struct perf_scan *scan, struct perf_item *out);
