/* Finds the runtime among a process's files. Each file that may hold one is inspected once, in a
 * worker process that starts with the first. */
#pragma once

#include "process/address_space.h"
#include "runtime/inspect_job.h"

struct event_base;
struct inspector;

struct inspected_file {
    char *path;
    bool has_usual_name; /* that of a runtime's file */
    bool is_pending;
    struct inspection *found; /* NULL while pending, and where the file has no runtime */
    bool has_been_reported;   /* the caller's own */
    uint32_t users;           /* it is kept while the caller holds this above 0 */

    /* Private. */
    struct inspector *owner;
    struct object_file *file; /* held while pending */
    uint64_t key;
    uint64_t last_used;
    bool is_awaited;  /* `on_inspected` is to be called */
    bool needs_retry; /* its job failed, and the file may not be the cause */
};

struct runtime_match {
    struct inspected_file *file; /* NULL for none; valid until the inspector is next called */
    uint64_t load_bias;
};

/* `ignored` has a bit for each runtime_id that is not looked for. `on_inspected` runs from the
 * loop. */
struct inspector *inspector_new(struct event_base *loop, uint32_t ignored,
                                void (*on_inspected)(void *context, struct inspected_file *file),
                                void *context);
void inspector_free(struct inspector *inspector);

bool inspector_ignores_all(const struct inspector *inspector);

/* Whether a mapped file is worth a look. A runtime is known by its symbols, but no small file holds
 * one. */
enum prospect {
    PROSPECT_NONE,
    PROSPECT_POSSIBLE, /* a large library */
    PROSPECT_LIKELY,   /* a large program, or a file with a runtime's usual name */
};

enum prospect inspector_prospect(const struct inspector *inspector,
                                 const struct code_region *region, bool is_main_program);

/* Has the file inspected, unless it has been. Returns NULL where its bytes are out of reach. */
struct inspected_file *inspector_look(struct inspector *inspector, struct object_file *object);

/* The same for a file that may never be sampled, so `on_inspected` is not called for it. */
struct inspected_file *inspector_look_ahead(struct inspector *inspector,
                                            struct object_file *object);

/* As inspector_look_ahead for each, but waits for the results. What
 * takes longer than `patience_ns` stays unknown. It does nothing while another file is pending. */
void inspector_look_now(struct inspector *inspector, struct object_file *const *objects,
                        size_t count, uint64_t patience_ns);

/* What is known of the file already, or NULL. `object` may be NULL. */
struct inspected_file *inspector_recall(const struct inspector *inspector,
                                        const struct object_file *object);

/* A supported runtime if there is one; or else a file that is undecided; or else one that is
 * refused. Only files that are open count. */
struct runtime_match inspector_search(struct inspector *inspector,
                                      const struct address_space *space);

/* That runtime, if a file that has been inspected holds a supported build of it. */
struct runtime_match inspector_search_for(const struct inspector *inspector,
                                          const struct address_space *space,
                                          enum runtime_id runtime);

/* Whether a later search may find more in it. */
static inline bool inspected_file_is_undecided(const struct inspected_file *file)
{
    return file->is_pending || file->needs_retry;
}

static inline bool inspected_file_is_supported(const struct inspected_file *file)
{
    return file->found && !*file->found->refusal;
}
