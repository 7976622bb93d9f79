/* What /proc says about a process: for those that ran before we did, and after lost events. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/id_list.h"
#include "process/event.h"

/* Anonymous code that begins where a private mapping of a file ends. */
struct code_after_file {
    size_t number; /* among the regions */
    struct code_region before;
};

struct proc_maps {
    VEC(struct code_after_file) after_files;
    struct bytes text;
    VEC(struct code_region) regions; /* the executable ones, sorted; names point into `text` */
    bool leader_has_exited;
};

#define AUTO_PROC_MAPS AUTO(proc_maps_free)

/* These three return false where the process is gone or we may not look. */
bool proc_read_entry(uint32_t id, const char *entry, size_t max_bytes, struct bytes *out);
bool proc_maps_read_text(uint32_t pid, struct bytes *text, bool *leader_has_exited);
bool proc_maps_read(uint32_t pid, struct proc_maps *maps);

/* Fills `regions` from `text`, which ends in a NUL that its length does not count. */
void proc_maps_parse(struct proc_maps *maps);

void proc_maps_free(struct proc_maps *maps);

/* The file of our own mapping that starts at `address`. */
bool proc_own_inode_at(uint64_t address, struct inode_id *out);

/* Cuts off the " (deleted)" that the kernel puts after the path of an unlinked file. */
void proc_trim_deleted(char *path);

/* The path of the process's program, or NULL. The caller frees. */
char *proc_executable(uint32_t pid);

/* A leader that has exited shows no memory, files or root. Returns a thread that does, or `pid`. */
uint32_t proc_other_thread(uint32_t pid);

/* May wait for a page, so it is for helpers. Unlike a read of /proc/PID/mem, it lets go of the
 * process's lock meanwhile. After a short read, errno is 0. */
bool proc_read_memory(uint32_t tid, uint64_t address, void *out, size_t len);

/* These two append: the processes of our PID namespace, and one process's threads. */
void proc_list_processes(struct id_list *out);
void proc_list_threads(uint32_t pid, struct id_list *out);

/* How many threads the process has, an exited leader included; 0 where it is gone. */
uint32_t proc_thread_count(uint32_t pid);

/* The process that a thread belongs to, or 0 where there is no such thread. */
uint32_t proc_pid_of_thread(uint32_t tid);
