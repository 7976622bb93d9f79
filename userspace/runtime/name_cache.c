#include "runtime/name_cache.h"

#include "base/hash.h"

static size_t text_len(const char *text)
{
    return strnlen(text, RUNTIME_TEXT_BYTES - 1);
}

uint64_t frame_name_digest(const struct frame_name *name)
{
    uint64_t digest = hash_combine(0, name->is_compiled | name->may_hide_callees << 1);

    for (const struct frame_line *line = name->lines; line < name->lines + name->count; line++) {
        digest = hash_combine(digest, hash_bytes(line->function, text_len(line->function)));
        digest = hash_combine(digest, hash_bytes(line->file, text_len(line->file)));
        digest = hash_combine(digest, (uint64_t)line->start_line << 32 | line->line);
        if (line->script_key)
            digest = hash_combine(
                hash_combine(hash_combine(digest, line->script_key), (uint32_t)line->last_position),
                (uint64_t)line->start << 32 | (uint32_t)line->position);
    }
    return digest;
}

static size_t half_bytes(const struct name_cache_half *half)
{
    return half->by_key.capacity * sizeof(struct u64_map_slot) + intern_memory_bytes(&half->texts) +
           intern_memory_bytes(&half->names);
}

static void half_free(struct name_cache_half *half)
{
    u64_map_free(&half->by_key);
    intern_free(&half->texts);
    intern_free(&half->names);
    *half = (struct name_cache_half){0};
}

static const char *share_text(struct name_cache_half *half, const char *text)
{
    char ended[RUNTIME_TEXT_BYTES];
    size_t len = text_len(text);

    *(char *)mempcpy(ended, text, len) = '\0';
    return (const char *)intern_get(&half->texts, intern_add(&half->texts, ended, len + 1)).data;
}

/* The draft's texts may lie in the older half, so that goes last. */
static const struct frame_name *add(struct name_cache *cache, uint64_t key,
                                    struct frame_name *draft)
{
    struct name_cache_half *half = &cache->newer;

    draft->digest = frame_name_digest(draft);
    for (struct frame_line *line = draft->lines; line < draft->lines + draft->count; line++) {
        line->function = share_text(half, line->function);
        line->file = share_text(half, line->file);
    }

    uint32_t number =
        intern_add(&half->names, draft, sizeof(*draft) + draft->count * sizeof(*draft->lines));
    const struct frame_name *name = (const void *)intern_get(&half->names, number).data;

    u64_map_put(&half->by_key, key, (void *)name);
    if (half_bytes(half) > NAME_CACHE_MAX_BYTES / 2) {
        half_free(&cache->older);
        cache->older = cache->newer;
        cache->newer = (struct name_cache_half){0};
    }
    return name;
}

const struct frame_name *name_cache_put(struct name_cache *cache, uint64_t key,
                                        const struct runtime_names *names)
{
    union frame_name_draft draft;

    draft.name.is_compiled = names->is_compiled;
    draft.name.may_hide_callees = names->may_hide_callees;
    draft.name.has_guess = names->has_guess;
    draft.name.count = (uint32_t)names->count;
    for (size_t i = 0; i < names->count; i++) {
        const struct runtime_line *line = &names->lines[i];

        draft.name.lines[i] =
            (struct frame_line){line->function, line->file, line->start_line, .line = line->line};
        if (!line->script.key)
            continue;
        draft.name.lines[i].script_key = line->script.key;
        draft.name.lines[i].start = line->start;
        draft.name.lines[i].position = line->position;
        draft.name.lines[i].last_position = line->last_position;
    }
    return add(cache, key, &draft.name);
}

const struct frame_name *name_cache_get(struct name_cache *cache, uint64_t key)
{
    const struct frame_name *name = u64_map_get(&cache->newer.by_key, key);
    const struct frame_name *old = name ? NULL : u64_map_get(&cache->older.by_key, key);
    union frame_name_draft draft;

    if (!old)
        return name;
    memcpy(&draft, old, sizeof(*old) + old->count * sizeof(*old->lines));
    return add(cache, key, &draft.name);
}

void name_cache_remove(struct name_cache *cache, uint64_t key)
{
    u64_map_remove(&cache->newer.by_key, key);
    u64_map_remove(&cache->older.by_key, key);
}

size_t name_cache_bytes(const struct name_cache *cache)
{
    return half_bytes(&cache->newer) + half_bytes(&cache->older);
}

void name_cache_free(struct name_cache *cache)
{
    half_free(&cache->newer);
    half_free(&cache->older);
}
