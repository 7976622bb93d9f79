/* Finds the FDEs of a range of addresses: by binary search where there is an index, and else in
 * one pass over the section. */
#pragma once

#include "base/u64_list.h"
#include "unwind/cfi_entry.h"

struct cfi_section {
    struct cfi_bytes entries;
    uint64_t first_entry;   /* the position at which a pass begins */
    struct cfi_bytes index; /* .eh_frame_hdr; may be empty */
    bool is_debug_frame;
    bool is_unreadable;
};

struct cfi_query {
    uint64_t start;
    uint64_t end;
    const struct u64_list *addresses;                    /* sorted; if set, an FDE must hold one */
    bool (*visit)(void *context, const struct fde *fde); /* false ends the search */
    void *context;
};

/* Returns false where FDEs may have been missed, so that a gap does not mean "no information". */
bool cfi_search(const struct cfi_section *section, const struct cfi_query *query);

/* The address of .eh_frame that an index states, or 0. */
uint64_t cfi_index_target(const struct cfi_bytes *bytes);
