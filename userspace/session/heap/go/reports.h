/* Tells the user why a Go process's heap is missing or inexact, and counts those processes. */
#pragma once

#include "session/heap/go/state.h"

/* Each is said once for a file. */
enum report {
    REPORT_OFF = 1,
    REPORT_RATE = 2,
    REPORT_FAILURE = 4,
    REPORT_PART = 8,
    REPORT_OLD = 16,
    REPORT_NO_ROOM = 32
};

void go_report(struct go_heaps *heaps, struct go_heap *heap, enum report kind, const char *text);
void go_report_failure(struct go_heaps *heaps, struct go_heap *heap, const char *cause);

/* Says nothing of a profile that is whole and has the wanted rate. */
void go_report_profile(struct go_heaps *heaps, struct go_heap *heap,
                       const struct go_profile *profile);
