/* One process's runtime, from learning its layout to forgetting it. Every operation gets a budget
 * of reads, and counts only if the process was still the same one at its end. */
#pragma once

#include "runtime/inspector.h"

enum attach_outcome {
    ATTACH_DONE,
    ATTACH_EARLY,   /* the runtime has not started yet: ask again */
    ATTACH_GONE,    /* the process is */
    ATTACH_REFUSED, /* with an error */
};

struct attached_runtime {
    const struct runtime_ops *ops;
    struct inspected_file *file; /* held */
    struct runtime_target target;
    struct runtime_attachment attachment;

    /* Private. */
    struct target_memory memory;
    bool is_attached;
};

/* The match's file is a supported one. `helpers` is as in struct target_memory. */
struct attached_runtime *attached_new(uint32_t pid, struct runtime_match match,
                                      struct helpers *helpers);
void attached_free(struct attached_runtime *runtime);

enum attach_outcome attached_try(struct attached_runtime *runtime, struct error **refusal);

/* Starts another operation's budget, and gives the memory to spend it on. */
struct target_memory *attached_memory(struct attached_runtime *runtime);

bool attached_name_frame(struct attached_runtime *runtime, const struct runtime_frame *frame,
                         struct runtime_names *out);

/* "CPython 3.12.1", fit for a terminal. Caller frees. */
char *runtime_title(enum runtime_id runtime, const char *version);
