#include "worker/bad_files.h"

#include <stdlib.h>

#define FOR_GOOD UINT64_MAX

struct sentence {
    uint64_t end_ns; /* 0 once it is served */
    uint64_t task;   /* that last failed */
    unsigned suspensions;
};

void bad_files_free(struct bad_files *set)
{
    U64_MAP_FOR_EACH(slot, &set->sentences)
        free(slot->value);
    u64_map_free(&set->sentences);
    *set = (struct bad_files){0};
}

bool bad_files_has(const struct bad_files *set, uint64_t file_id)
{
    const struct sentence *sentence = u64_map_get(&set->sentences, file_id);

    return sentence && sentence->end_ns;
}

static struct sentence *sentence_of(struct bad_files *set, uint64_t file_id)
{
    struct sentence *sentence = u64_map_get(&set->sentences, file_id);

    if (sentence)
        return sentence;
    if (set->sentences.len >= BAD_FILES_MAX)
        bad_files_free(set);
    sentence = xcalloc(1, sizeof(*sentence));
    u64_map_put(&set->sentences, file_id, sentence);
    return sentence;
}

void bad_files_add(struct bad_files *set, uint64_t file_id)
{
    sentence_of(set, file_id)->end_ns = FOR_GOOD;
}

void bad_files_suspend(struct bad_files *set, uint64_t file_id, uint64_t task, uint64_t now_ns)
{
    struct sentence *sentence = sentence_of(set, file_id);

    sentence->task = task;
    if (!sentence->end_ns)
        sentence->end_ns = now_ns + worker_retry_pause_ns(++sentence->suspensions);
}

bool bad_files_review(struct bad_files *set, uint64_t file_id, uint64_t now_ns)
{
    struct sentence *sentence = u64_map_get(&set->sentences, file_id);

    if (!sentence || !sentence->end_ns || now_ns < sentence->end_ns)
        return false;
    sentence->end_ns = 0;
    return true;
}

void bad_files_acquit(struct bad_files *set, uint64_t file_id, uint64_t task)
{
    const struct sentence *sentence = u64_map_get(&set->sentences, file_id);

    if (sentence && !sentence->end_ns && sentence->task == task)
        free(u64_map_remove(&set->sentences, file_id));
}
