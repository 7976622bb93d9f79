/* What the worker has said about each file, within a budget. The file that was used longest ago
 * goes first. A file that is held stays, and only a held file has a descriptor. */
#pragma once

#include <sys/queue.h>

#include "base/u64_list.h"
#include "base/u64_map.h"
#include "elf/elf_file.h"
#include "process/file_stamp.h"

struct answer {
    uint64_t file_offset;
    uint64_t address;
    size_t frames_at; /* in the file's `frames` */
};

struct cached_file {
    TAILQ_ENTRY(cached_file) link;
    uint64_t id;
    int fd;                  /* owned; or -1 */
    struct file_stamp stamp; /* of `fd` */
    size_t holds;
    bool is_forgotten; /* it goes with its last hold */
    size_t charged_bytes;
    uint64_t awaited_download;  /* the ticket of a debug file that the answers lack, or 0 */
    char *build_id;             /* NULL until the first reply */
    VEC(struct answer) answers; /* sorted */
    struct bytes frames;
};

struct answer_cache {
    struct u64_map files;
    TAILQ_HEAD(, cached_file) unheld; /* oldest first */
    size_t unheld_bytes;
    size_t budget_bytes;
};

void answer_cache_init(struct answer_cache *cache, size_t budget_bytes);
void answer_cache_free(struct answer_cache *cache);

/* Adds an empty entry for a file that has none. */
struct cached_file *answer_cache_hold(struct answer_cache *cache, uint64_t file_id);
void answer_cache_release(struct answer_cache *cache, struct cached_file *file);

/* Removes the file: at once, or when it is no longer held. */
void answer_cache_forget(struct answer_cache *cache, uint64_t file_id);

/* Takes in the reply of elf_names_job to a request for `offsets`. A malformed one, or one that
 * answers nothing, changes nothing and gives false. `*warning` points into `reply`. */
bool cached_file_absorb(struct cached_file *file, const struct u64_list *offsets, struct span reply,
                        const char **warning);

void cached_file_forget_answers(struct cached_file *file);

const struct answer *cached_file_find(const struct cached_file *file, uint64_t file_offset);
struct span cached_file_frames(const struct cached_file *file, const struct answer *answer);
