#include "session/heap/go/reports.h"

#include <inttypes.h>

#include "base/text.h"

#define MAX_COMMENTS 16

void go_report(struct go_heaps *heaps, struct go_heap *heap, enum report kind, const char *text)
{
    const char *path = heap->mapping ? heap->mapping->region.name : heap->executable;
    bool is_agent = heaps->config.capture->heap.is_continuous;

    if (!heap->file && heap->is_missing)
        return;
    if (kind != REPORT_RATE && !heap->is_missing) {
        heap->is_missing = true;
        heaps->missing++;
    }
    if (heap->file && heap->file->reported & kind)
        return;
    if (heap->file)
        heap->file->reported |= kind;

    AUTO_FREE char *line =
        xasprintf("%s (PID %u): %s", path ?: "a Go program", heap->head.pid, text);

    /* A whole host has many programs that its owner did not write. */
    notice_masked(heaps->config.notices,
                  is_agent && kind == REPORT_OFF ? NOTICE_INFO : NOTICE_WARNING, "%s", line);
    if (!is_agent && kind != REPORT_RATE && heaps->comments.len < MAX_COMMENTS)
        VEC_PUSH(&heaps->comments, text_for_terminal(line));
}

void go_report_failure(struct go_heaps *heaps, struct go_heap *heap, const char *cause)
{
    AUTO_FREE char *text = xasprintf("its Go heap is missing from the profile: %s", cause);

    go_report(heaps, heap, REPORT_FAILURE, text);
}

void go_report_profile(struct go_heaps *heaps, struct go_heap *heap,
                       const struct go_profile *profile)
{
    uint64_t wanted = heaps->config.capture->heap.rate;

    if (profile->rate <= 0) {
        go_report(heaps, heap, REPORT_OFF,
                  heap->file->layout.is_unused
                      ? "its Go heap is missing from the profile, since the linker has turned "
                        "sampling off; add `import _ \"net/http/pprof\"`, which opens no port"
                      : "its Go heap is missing from the profile, since it has set "
                        "runtime.MemProfileRate to 0; leave that at its default");
        return;
    }
    if (wanted && wanted != (uint64_t)profile->rate) {
        AUTO_FREE char *text = xasprintf(
            "Go's own rate of %" PRId64 " bytes holds for it, not --heap-rate", profile->rate);

        go_report(heaps, heap, REPORT_RATE, text);
    }
    if (profile->lacks_oldest)
        go_report(heaps, heap, REPORT_PART,
                  "its Go heap could only be copied in part as it ended, so its oldest allocation "
                  "sites are missing from the profile");
}
