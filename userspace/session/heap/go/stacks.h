/* Turns the frames of a Go bucket into the stack that Go's own profile shows for it. */
#pragma once

#include "process/process_table.h"
#include "runtime/go/profile.h"
#include "session/frames/builder.h"
#include "session/heap/go/files.h"

/* One process's code, for one pass over its sites. All but `recent` is borrowed. */
struct go_code {
    const struct mapping *mapping; /* that holds the runtime */
    struct go_file *file;

    /* For frames in plugins. `process` is NULL once it has been forgotten. */
    struct process_table *processes;
    struct process *process;
    uint64_t time_ns;

    struct go_recent *recent; /* private; starts as NULL */
};

#define AUTO_GO_CODE AUTO(go_code_free)

void go_code_free(struct go_code *code);

/* Added to an address in the file, it gives the one in the process. */
uint64_t go_code_bias(const struct go_code *code);

/* Appends the addresses that the file must have learnt before the next call. */
void go_stack_list_addresses(struct go_code *code, const struct go_profile *profile,
                             const struct go_site *site, struct u64_list *out);

struct go_stack {
    uint32_t locations[GO_MAX_FRAMES + 1];
    size_t len;
    bool is_whole;
};

void go_stack_resolve(struct go_code *code, const struct go_profile *profile,
                      const struct go_site *site, struct builder *builder, struct go_stack *out);
