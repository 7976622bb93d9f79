/* Maps a process's addresses to files, as they were mapped when a sample was taken.
 *
 * The kernel reports new executable mappings but no munmap, so a range stays until another covers
 * it or a snapshot of /proc shows it gone. It is then kept as history until its samples are in. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "process/event.h"
#include "process/object_file.h"
#include "process/range_set.h"

/* Which samples may have run other bytes than the file's; see mapped_bytes.h. 0 stands for none. */
struct mapping_doubt {
    uint64_t written_ns; /* those before this did */
    uint64_t until_ns;   /* those before this may have, unless the mapping lasted until then */
    uint64_t seen_ns;    /* when /proc still showed the mapping */
    bool may_have_seen_successor;
};

/* One mmap call. A forked child shares it with its parent. */
struct mapping {
    struct code_region region; /* owns `name` */
    uint64_t mapped_ns;        /* 0 where we only saw it in /proc */
    struct object_file *file;  /* NULL until it is opened, and in anonymous memory */
    uint32_t opened_for;       /* the PID for which the file was last looked for, or 0 */
    bool is_main_program;
    bool replaces_code; /* it took over addresses of a file, or as a file those of other code */
    bool may_be_moved;  /* it is anonymous, in a file's place, and has yet to be compared with it */
    uint64_t awaited_since_ns; /* while a helper is late with its file; otherwise 0 */
    uint64_t last_sampled_ns;
    uint32_t users;
    struct mapping_doubt doubt;
    struct mapping *stand_in; /* owned; or NULL */
};

/* A zeroed one is empty. */
struct address_space {
    struct range_set current;
    struct mapped_ranges history;

    /* Most children exec before they map anything, so a fork shares `current` until a change. */
    uint32_t *current_sharers; /* NULL until the first fork */
};

/* Whether the region is a file or the vdso, not memory that its process filled. */
bool code_region_has_file(const struct code_region *region);

static inline uint64_t mapping_file_offset(const struct mapping *mapping, uint64_t address)
{
    return address - mapping->region.start + mapping->region.file_offset;
}

void mapping_release(struct mapping *mapping);

/* Takes `file`, which may be NULL, in place of the one that it has. */
void mapping_set_file(struct mapping *mapping, struct object_file *file);

/* The same region with a file that is missing. It lives as long as `mapping`. */
struct mapping *mapping_stand_in(struct mapping *mapping, struct object_files *files);

/* Returns NULL where nothing executable was mapped. Valid until the next change to `space`. */
const struct mapped_range *address_space_find(const struct address_space *space, uint64_t address,
                                              uint64_t time_ns);

/* Returns the new mapping, or NULL where the region was already mapped just so. */
struct mapping *address_space_map(struct address_space *space, const struct code_region *region,
                                  uint64_t time_ns);

void address_space_unmap(struct address_space *space, uint64_t start, uint64_t end,
                         uint64_t time_ns);

/* Adds to the history a region that was there until `time_ns`, wherever nothing else is known. */
void address_space_add_past(struct address_space *space, const struct code_region *region,
                            uint64_t time_ns);

/* Makes `space` agree with sorted `regions` that /proc showed at `now_ns`. Where a region
 * contradicts an older range, nothing is known from `doubt_since_ns` until now. */
void address_space_reconcile(struct address_space *space, const struct code_region *regions,
                             size_t count, uint64_t doubt_since_ns, uint64_t now_ns);

/* Drops what snapshots after `time_ns` added. */
void address_space_drop_snapshots_after(struct address_space *space, uint64_t time_ns);

/* Drops the history that ended before `time_ns`. */
void address_space_forget_before(struct address_space *space, uint64_t time_ns);

/* `child` is empty. */
void address_space_fork(struct address_space *child, struct address_space *parent);

void address_space_free(struct address_space *space);
