/* Every process that samples may still refer to, kept right by events.
 *
 * Work is put off until a process is first sampled: only then is /proc read, if events have not
 * told the whole story, and are its files opened. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/stack_copy.h"
#include "process/address_space.h"
#include "process/event.h"
#include "process/recording.h"

/* One program in one process. An exec, or a PID that is given out again, starts another. */
struct process {
    uint32_t pid;
    uint64_t image; /* as in its samples; 0 before the first */
    struct address_space space;
    char *executable; /* the file's name, without its folder; NULL where it is not known */
    uint32_t parent_pid;
    uint64_t born_ns;
    uint64_t ended_ns;    /* UINT64_MAX while it may be alive */
    uint64_t snapshot_ns; /* when /proc was last read for it */
    bool is_fork;         /* it still runs its parent's program */

    uint64_t code_replaced_ns; /* when a mapping last replaced code, or 0 */

    /* For whoever decides what is hot. */
    struct stack_gap huge_frame;
    uint32_t stack_copies;
    uint32_t outdated_layouts; /* since a mapping last replaced code */

    /* Private. */
    struct process *earlier;     /* with the same PID */
    uint64_t doubt_since_ns;     /* since when events may be missing; UINT64_MAX where none are */
    uint64_t executable_read_ns; /* when /proc gave it, or 0 */
    uint64_t maps_awaited_since_ns; /* while a helper is late with /proc; otherwise 0 */
    size_t snapshot_ranges;
    uint32_t looks_for_moves;
    bool leader_has_exited;
    bool awaits_main_program;
    bool is_prepared; /* it holds its files, though it may have no sample */
    bool is_sampled;
};

struct process_table;

/* `clock_offset_ns` is the kernel's monotonic clock less ours: not 0 in a time namespace.
 * `recording` is borrowed, and NULL for the processes of this machine. `helpers` is borrowed too.
 */
struct process_table *process_table_new(int64_t clock_offset_ns, const struct recording *recording,
                                        struct helpers *helpers);
void process_table_free(struct process_table *table);

/* Events come in the order of their times. */
void process_table_apply(struct process_table *table, const struct process_event *event);

/* Says that all events up to `time_ns` have been applied. */
void process_table_note_sync(struct process_table *table, uint64_t time_ns);

/* Looks at a process that is likely to be sampled, ahead of its first sample. */
void process_table_prepare(struct process_table *table, uint32_t pid);

/* The process that ran at `time_ns`, with its files open. Events up to that time must have been
 * applied. Valid until a sweep finds that it has ended. */
struct process *process_table_resolve(struct process_table *table, uint32_t pid, uint64_t image,
                                      uint64_t time_ns);

/* As address_space_find, but with the file open, and with a second look at /proc on a miss.
 * Where other bytes than the file's may have run at that time, the range's file is a missing one.
 * Valid until the next call. */
const struct mapped_range *process_table_locate(struct process_table *table,
                                                struct process *process, uint64_t address,
                                                uint64_t time_ns, bool is_leaf);

/* Whether its samples had better wait: a helper is late with its mappings or files, but not by
 * long. */
bool process_table_is_awaited(const struct process_table *table, const struct process *process);

struct helpers *process_table_helpers(const struct process_table *table);
struct object_files *process_table_files(const struct process_table *table);

/* The last process that had the PID, or NULL. */
const struct process *process_table_newest(const struct process_table *table, uint32_t pid);

/* The program of the process that ran at `time_ns`, or NULL. Unlike process_table_resolve it reads
 * nothing and starts no process, so it suits a kernel thread too. */
const char *process_table_executable(const struct process_table *table, uint32_t pid,
                                     uint64_t image, uint64_t time_ns);

/* The kernel's monotonic clock. */
uint64_t process_table_now_ns(const struct process_table *table);

/* Whether this is the program that the PID runs now, as far as events and /proc can tell. */
bool process_table_is_running(const struct process_table *table, uint32_t pid, uint64_t image);

/* Counts a process as sampled, once. */
void process_table_note_sample(struct process_table *table, struct process *process);
uint64_t process_table_sampled_count(const struct process_table *table);

/* The name of kernel code that was loaded while we watched, such as a BPF program; or NULL. */
const char *process_table_kernel_code(const struct process_table *table, uint64_t address,
                                      uint64_t time_ns);

/* Gives that name for the time before `until_ns`, wherever no event has given one. */
void process_table_add_past_kernel_code(struct process_table *table,
                                        const struct code_region *region, uint64_t until_ns);

/* Forgets what only samples from before `time_ns` could need. */
void process_table_sweep(struct process_table *table, uint64_t time_ns);

/* As object_files_take_forgotten. */
bool process_table_take_forgotten_file(struct process_table *table, struct forgotten_file *out);
