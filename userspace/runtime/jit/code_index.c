/* A body of up to 2^n bytes is hashed by its start divided by 2^n. So for each n, the bodies that
 * hold an address are in two buckets. */
#include "runtime/jit/code_index.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

#define MIN_SIZE_CLASS 8
#define MIN_BUCKETS 64
#define BUCKET_MAX_STEPS 1024 /* a file can put all its bodies at one address */

static uint32_t *bucket(const struct code_index *index, unsigned size_class, uint64_t block)
{
    return &index->buckets[hash_combine(hash_combine(0, size_class), block) &
                           (index->bucket_count - 1)];
}

static void link_body(struct code_index *index, size_t number)
{
    struct code_body *body = &index->bodies.items[number];
    unsigned size_class = MAX(MIN_SIZE_CLASS, 32 - (unsigned)__builtin_clz(body->len));
    uint32_t *head = bucket(index, size_class, body->start >> size_class);

    index->size_classes |= UINT64_C(1) << size_class;
    body->next = *head;
    *head = (uint32_t)number + 1;
}

static void rebuild(struct code_index *index, size_t bucket_count)
{
    free(index->buckets);
    index->buckets = xcalloc(bucket_count, sizeof(*index->buckets));
    index->bucket_count = bucket_count;
    for (size_t number = 0; number < index->bodies.len; number++)
        link_body(index, number);
}

void code_index_add(struct code_index *index, struct code_body body)
{
    if (index->bodies.len == index->bucket_count)
        rebuild(index, MAX(MIN_BUCKETS, 2 * index->bucket_count));
    VEC_PUSH(&index->bodies, body);
    link_body(index, index->bodies.len - 1);
}

static bool is_better(const struct code_body *body, const struct code_body *best, uint64_t time_ns)
{
    if (!best)
        return true;
    if (body->born_ns == best->born_ns || MAX(body->born_ns, best->born_ns) <= time_ns)
        return body > best;
    return body->born_ns < best->born_ns;
}

static const struct code_body *search(const struct code_index *index, uint32_t next,
                                      uint64_t address, uint64_t time_ns,
                                      const struct code_body *best)
{
    for (size_t steps = 0; next && steps < BUCKET_MAX_STEPS; steps++) {
        const struct code_body *body = &index->bodies.items[next - 1];

        next = body->next;
        if (address < body->start || address - body->start >= body->len)
            continue;
        if (is_better(body, best, time_ns))
            best = body;
        if (body->born_ns <= time_ns)
            break;
    }
    return best;
}

const struct code_body *code_index_find(const struct code_index *index, uint64_t address,
                                        uint64_t time_ns)
{
    const struct code_body *best = NULL;

    for (uint64_t left = index->size_classes; left; left &= left - 1) {
        unsigned size_class = (unsigned)__builtin_ctzll(left);
        uint64_t block = address >> size_class;

        best = search(index, *bucket(index, size_class, block), address, time_ns, best);
        best = search(index, *bucket(index, size_class, block - 1), address, time_ns, best);
    }
    return best;
}

static bool search_before(const struct code_index *index, uint32_t next, uint64_t address,
                          const struct code_body *later, const struct code_body **best)
{
    for (size_t steps = 0; next; steps++) {
        const struct code_body *body = &index->bodies.items[next - 1];

        if (steps == BUCKET_MAX_STEPS)
            return false;
        next = body->next;
        if (body < later && address >= body->start && address - body->start < body->len) {
            *best = *best && *best > body ? *best : body;
            break;
        }
    }
    return true;
}

bool code_index_find_before(const struct code_index *index, uint64_t address,
                            const struct code_body *body, const struct code_body **out)
{
    *out = NULL;
    for (uint64_t left = index->size_classes; left; left &= left - 1) {
        unsigned size_class = (unsigned)__builtin_ctzll(left);
        uint64_t block = address >> size_class;

        if (!search_before(index, *bucket(index, size_class, block), address, body, out) ||
            !search_before(index, *bucket(index, size_class, block - 1), address, body, out))
            return false;
    }
    return true;
}

void code_index_drop_older_half(struct code_index *index)
{
    struct code_index newer = {0};

    for (size_t number = index->bodies.len / 2; number < index->bodies.len; number++)
        code_index_add(&newer, index->bodies.items[number]);
    code_index_free(index);
    *index = newer;
}

void code_index_free(struct code_index *index)
{
    VEC_FREE(&index->bodies);
    free(index->buckets);
    *index = (struct code_index){0};
}
