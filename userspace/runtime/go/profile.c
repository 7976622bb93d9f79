#include "runtime/go/profile.h"

#include <math.h>
#include <sys/param.h>

#include "base/cursor.h"

#define PAGE_BYTES GO_COPY_PAGE_BYTES
#define CACHED_PAGES 61
#define MAX_FRAMES (GO_PROFILE_MAX_BYTES / sizeof(uint64_t) / 2)
#define MAX_AMOUNT 0x1p56

struct whole_bucket {
    struct go_bucket head;
    uint64_t words[GO_MAX_FRAMES + GO_CYCLES * GO_MAX_CYCLE_WORDS];
};

struct counts {
    uint64_t allocations;
    uint64_t frees;
};

struct reading {
    struct go_profile *profile;
    size_t cycle_words;
    bool has_published;
    VEC(struct counts) totals; /* for each site, of all cycles */
};

/* A page holds about a dozen buckets, and the list hops between the pages of a few CPUs. */
struct page_cache {
    struct target_memory *memory;
    uint64_t numbers[CACHED_PAGES]; /* plus one */
    uint8_t pages[CACHED_PAGES][PAGE_BYTES];
};

static void free_reading(struct reading *reading)
{
    VEC_FREE(&reading->totals);
}

static void set_counts(struct go_site *site, struct counts counts)
{
    site->allocations = counts.allocations;
    site->held = counts.allocations - MIN(counts.frees, counts.allocations);
}

static bool is_sound(const struct whole_bucket *bucket, size_t cycle_words)
{
    const uint64_t *published = bucket->words + bucket->head.frame_count;
    uint64_t size = bucket->head.block_bytes, hash = 0;

    for (size_t i = 0; i < bucket->head.frame_count; i++)
        hash = go_hash_add(hash, bucket->words[i]);
    /* The bytes may be a moment behind the blocks, but are always those of whole blocks. */
    return go_hash_finish(hash, size) == bucket->head.hash &&
           (cycle_words == 2 || !size || !(published[2] % size || published[3] % size));
}

static struct error *add_bucket(struct reading *reading, const struct whole_bucket *bucket)
{
    struct go_profile *profile = reading->profile;
    size_t count = bucket->head.frame_count;
    const uint64_t *cycle = bucket->words + count;
    struct go_site site = {.block_bytes = bucket->head.block_bytes,
                           .first_frame = (uint32_t)profile->frames.len,
                           .frame_count = (uint32_t)count};
    struct counts total = {0};

    if (!is_sound(bucket, reading->cycle_words))
        return error_new("a bucket is damaged, or has an unknown layout");
    if (profile->sites.len == GO_PROFILE_MAX_SITES || profile->frames.len + count > MAX_FRAMES)
        return error_new("it has more than %d buckets or %zu frames", GO_PROFILE_MAX_SITES,
                         (size_t)MAX_FRAMES);
    set_counts(&site, (struct counts){cycle[0], cycle[1]});
    reading->has_published |= cycle[0] || cycle[1];
    for (size_t i = 0; i < GO_CYCLES; i++, cycle += reading->cycle_words) {
        total.allocations += cycle[0];
        total.frees += cycle[1];
    }
    VEC_PUSH(&reading->totals, total);
    VEC_PUSH(&profile->sites, site);
    VEC_APPEND(&profile->frames, bucket->words, count);
    return NULL;
}

static void finish(struct reading *reading, bool is_urgent)
{
    for (size_t i = 0; i < reading->totals.len && (is_urgent || !reading->has_published); i++)
        set_counts(&reading->profile->sites.items[i], reading->totals.items[i]);
}

static bool read_cached(struct page_cache *cache, uint64_t address, void *out, size_t len)
{
    for (size_t done = 0, step; done < len; done += step, address += step) {
        uint64_t number = address / PAGE_BYTES;
        size_t slot = number % CACHED_PAGES;

        if (cache->numbers[slot] != number + 1 &&
            !target_read(cache->memory, number * PAGE_BYTES, cache->pages[slot], PAGE_BYTES))
            return false;
        cache->numbers[slot] = number + 1;
        step = MIN(len - done, PAGE_BYTES - address % PAGE_BYTES);
        memcpy((uint8_t *)out + done, cache->pages[slot] + address % PAGE_BYTES, step);
    }
    return true;
}

static struct error *read_failure(const struct target_memory *memory)
{
    if (memory->was_late)
        return error_new("a page of it did not come in time");
    if (!memory->reads_left)
        return error_new("it takes more than %d MiB", (int)(GO_PROFILE_MAX_BYTES / MIB));
    return error_new("its list of buckets leads out of the process's memory");
}

struct error *go_profile_read(struct target_memory *memory, const struct go_place *place,
                              struct go_profile *out)
{
    AUTO(free_reading) struct reading reading = {.profile = out, .cycle_words = place->cycle_words};
    AUTO_FREE struct page_cache *cache = xreallocarray(NULL, 1, sizeof(*cache));
    struct whole_bucket bucket;
    uint64_t address;

    cache->memory = memory;
    memset(cache->numbers, 0, sizeof(cache->numbers));
    memory->bytes_left = SIZE_MAX;
    memory->reads_left = GO_PROFILE_MAX_BYTES / PAGE_BYTES;
    if (!target_read(memory, place->rate_address, &out->rate, sizeof(out->rate)) ||
        !target_read(memory, place->list_address, &address, sizeof(address)))
        return read_failure(memory);
    for (; address && out->rate > 0; address = bucket.head.older) {
        if (!read_cached(cache, address, &bucket.head, sizeof(bucket.head)))
            return read_failure(memory);
        if (!go_bucket_is_plausible(&bucket.head))
            return error_new("a bucket is damaged, or has an unknown layout");

        size_t words = bucket.head.frame_count + GO_CYCLES * place->cycle_words;

        if (!read_cached(cache, address + sizeof(bucket.head), bucket.words,
                         words * sizeof(uint64_t)))
            return read_failure(memory);
        TRY(add_bucket(&reading, &bucket));
    }
    finish(&reading, false);
    return NULL;
}

/* Returns whether the page at `start` has the word. */
static bool take_word(struct span page, uint64_t start, uint64_t address, void *out)
{
    if (page.len != PAGE_BYTES || address - start > PAGE_BYTES - sizeof(uint64_t))
        return false;
    memcpy(out, page.data + (address - start), sizeof(uint64_t));
    return true;
}

static struct error *parse_bucket(struct cursor *input, struct reading *reading)
{
    struct whole_bucket bucket;

    cursor_read(input, &bucket.head, sizeof(bucket.head));
    if (!go_bucket_is_plausible(&bucket.head))
        return error_new("a bucket is damaged, or has an unknown layout");
    cursor_read(input, bucket.words,
                (bucket.head.frame_count + (size_t)GO_CYCLES * GO_MAX_CYCLE_WORDS) *
                    sizeof(uint64_t));
    return add_bucket(reading, &bucket);
}

struct error *go_profile_parse(struct span records, const struct go_place *place, bool is_urgent,
                               struct go_profile *out)
{
    AUTO(free_reading) struct reading reading = {.profile = out, .cycle_words = place->cycle_words};
    bool has_rate = false, has_list = false, is_right_list = true;
    uint64_t newest = 0;

    out->lacks_oldest = true;
    for (struct cursor input = cursor_over(records); cursor_left(&input);) {
        struct go_record record;

        cursor_read(&input, &record, sizeof(record));
        if (record.type == GO_RECORD_PAGE) {
            struct span page = cursor_span(&input, PAGE_BYTES);

            has_rate |= take_word(page, record.address, place->rate_address, &out->rate);
            has_list |= take_word(page, record.address, place->list_address, &newest);
        } else if (record.type == GO_RECORD_BUCKET) {
            TRY(parse_bucket(&input, &reading));
        } else {
            out->lacks_oldest = record.type != GO_RECORD_END;
            is_right_list = record.address == newest;
        }
    }
    if (has_rate && out->rate <= 0)
        return NULL;
    if (!has_rate || !has_list || !is_right_list)
        return error_new("the process ended before the profile could be found in it");
    finish(&reading, is_urgent);
    return NULL;
}

void go_profile_copy_levels(const struct go_profile *profile, struct go_profile *out)
{
    out->rate = profile->rate;
    VEC_FOR_EACH(site, &profile->sites) {
        if (!site->held)
            continue;

        struct go_site level = *site;

        level.allocations = 0;
        level.first_frame = (uint32_t)out->frames.len;
        VEC_PUSH(&out->sites, level);
        VEC_APPEND(&out->frames, profile->frames.items + site->first_frame, site->frame_count);
    }
}

void go_profile_free(struct go_profile *profile)
{
    VEC_FREE(&profile->sites);
    VEC_FREE(&profile->frames);
    *profile = (struct go_profile){0};
}

size_t go_profile_bytes(const struct go_profile *profile)
{
    return profile->sites.len * sizeof(struct go_site) + profile->frames.len * sizeof(uint64_t);
}

struct go_amount go_estimate(uint64_t blocks, uint64_t block_bytes, int64_t rate)
{
    if (!blocks || !block_bytes)
        return (struct go_amount){0};

    double scale = rate <= 1 ? 1 : 1 / (1 - exp(-(double)block_bytes / (double)rate));

    return (struct go_amount){
        (int64_t)fmin((double)blocks * scale, MAX_AMOUNT),
        (int64_t)fmin((double)blocks * (double)block_bytes * scale, MAX_AMOUNT)};
}
