#include "symbolize/answer_cache.h"

#include <stdlib.h>

#include "base/file.h"
#include "symbolize/named_frames.h"

void answer_cache_init(struct answer_cache *cache, size_t budget_bytes)
{
    *cache = (struct answer_cache){.budget_bytes = budget_bytes};
    TAILQ_INIT(&cache->unheld);
}

static void cached_file_free(struct cached_file *file)
{
    fd_close(&file->fd);
    free(file->build_id);
    VEC_FREE(&file->answers);
    VEC_FREE(&file->frames);
    free(file);
}

void answer_cache_free(struct answer_cache *cache)
{
    U64_MAP_FOR_EACH(slot, &cache->files)
        cached_file_free(slot->value);
    u64_map_free(&cache->files);
}

static void unlink_unheld(struct answer_cache *cache, struct cached_file *file)
{
    TAILQ_REMOVE(&cache->unheld, file, link);
    cache->unheld_bytes -= file->charged_bytes;
}

struct cached_file *answer_cache_hold(struct answer_cache *cache, uint64_t file_id)
{
    struct cached_file *file = u64_map_get(&cache->files, file_id);

    if (!file) {
        file = xcalloc(1, sizeof(*file));
        file->id = file_id;
        file->fd = -1;
        u64_map_put(&cache->files, file_id, file);
    } else if (!file->holds) {
        unlink_unheld(cache, file);
    }
    file->holds++;
    return file;
}

void answer_cache_forget(struct answer_cache *cache, uint64_t file_id)
{
    struct cached_file *file = u64_map_get(&cache->files, file_id);

    if (!file)
        return;
    file->is_forgotten = true;
    if (file->holds)
        return;
    unlink_unheld(cache, file);
    cached_file_free(u64_map_remove(&cache->files, file_id));
}

void answer_cache_release(struct answer_cache *cache, struct cached_file *file)
{
    if (--file->holds)
        return;
    fd_close(&file->fd);
    file->charged_bytes = sizeof(*file) + ELF_BUILD_ID_TEXT_BYTES + file->frames.capacity +
                          file->answers.capacity * sizeof(struct answer);
    if (file->is_forgotten || file->charged_bytes > cache->budget_bytes) {
        cached_file_free(u64_map_remove(&cache->files, file->id));
        return;
    }
    TAILQ_INSERT_TAIL(&cache->unheld, file, link);
    cache->unheld_bytes += file->charged_bytes;
    while (cache->unheld_bytes > cache->budget_bytes)
        answer_cache_forget(cache, TAILQ_FIRST(&cache->unheld)->id);
}

static int compare_answers(const void *a, const void *b)
{
    return COMPARE(((const struct answer *)a)->file_offset,
                   ((const struct answer *)b)->file_offset);
}

static bool is_build_id(const char *text)
{
    size_t len = strspn(text, "0123456789abcdef");

    return !text[len] && len < ELF_BUILD_ID_TEXT_BYTES;
}

bool cached_file_absorb(struct cached_file *file, const struct u64_list *offsets, struct span reply,
                        const char **warning)
{
    struct cursor cursor = cursor_over(reply);
    const char *build_id = cursor_string(&cursor);
    size_t old_answers = file->answers.len;
    size_t old_frames = file->frames.len;
    struct answer answer = {0};

    *warning = cursor_string(&cursor);
    for (size_t i = 0; i < offsets->len && cursor_left(&cursor); i++) {
        answer.file_offset = offsets->items[i];
        answer.address = cursor_u64(&cursor);
        if (!cursor_u8(&cursor)) {
            struct span frames = named_frames_take(&cursor);

            answer.frames_at = file->frames.len;
            VEC_APPEND(&file->frames, frames.data, frames.len);
        } else if (i == 0) {
            cursor_fail(&cursor);
        }
        VEC_PUSH(&file->answers, answer);
    }
    if (cursor.failed || cursor_left(&cursor) || file->answers.len == old_answers ||
        !is_build_id(build_id)) {
        file->answers.len = old_answers;
        file->frames.len = old_frames;
        return false;
    }
    if (!file->build_id)
        file->build_id = xstrdup(build_id);
    VEC_SORT(&file->answers, compare_answers);
    return true;
}

void cached_file_forget_answers(struct cached_file *file)
{
    VEC_FREE(&file->answers);
    VEC_FREE(&file->frames);
}

const struct answer *cached_file_find(const struct cached_file *file, uint64_t file_offset)
{
    struct answer key = {.file_offset = file_offset};

    if (!file->answers.len)
        return NULL;
    return bsearch(&key, file->answers.items, file->answers.len, sizeof(key), compare_answers);
}

struct span cached_file_frames(const struct cached_file *file, const struct answer *answer)
{
    return (struct span){file->frames.items + answer->frames_at,
                         file->frames.len - answer->frames_at};
}
