/* The sampling flags that choose another source of samples than the clock. */
#pragma once

#include "cli/flags/capture_flags.h"

/* The flags fill a struct capture_options. Each function may be NULL. */
struct source_flags {
    const struct flag *flags;
    size_t count;

    /* Once all flags are in. Every error is wrong usage. */
    struct error *(*check)(const struct capture_options *options);

    /* Before sampling: looks up on this host what the flags name. */
    struct error *(*resolve)(struct capture_options *options, const struct notice_sink *notices);

    void (*release)(struct capture_options *options);
};

extern const struct source_flags event_flags;
extern const struct source_flags heap_flags;
extern const struct source_flags off_cpu_flags;
extern const struct source_flags probe_flags;
