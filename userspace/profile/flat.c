#include "profile/flat.h"

#include "base/cursor.h"

#define PROFILE_ARRAYS(X)                                                                          \
    X(sample_types) X(comments) X(mappings) X(locations) X(lines) X(moments) X(values) X(taken)
#define PROFILE_INTERNS(X) X(strings) X(functions) X(stacks) X(label_sets) X(samples)

static void put_keys(const struct intern *table, struct bytes *out)
{
    VEC_FOR_EACH(entry, &table->entries) {
        VEC_APPEND(out, &entry->len, sizeof(entry->len));
        VEC_APPEND(out, entry->data, entry->len);
    }
}

void profile_flatten(const struct profile *profile, struct bytes *out)
{
    VEC_APPEND(out, profile, sizeof(*profile));
#define X(name)                                                                                    \
    VEC_APPEND(out, profile->name.items, profile->name.len *VEC_ITEM_SIZE(&profile->name));
    PROFILE_ARRAYS(X)
#undef X
#define X(name) put_keys(&profile->name, out);
    PROFILE_INTERNS(X)
#undef X
}

static void *take_array(struct cursor *cursor, size_t bytes)
{
    return xmemdup(cursor_span(cursor, bytes).data, bytes);
}

static struct intern take_keys(struct cursor *cursor, uint32_t count)
{
    struct intern table = {0};

    while (count--) {
        struct span key = cursor_span(cursor, cursor_u32(cursor));

        intern_add(&table, key.len ? key.data : (const uint8_t *)"", key.len);
    }
    return table;
}

struct profile *profile_unflatten(struct span flat)
{
    struct cursor cursor = cursor_over(flat);
    struct profile *profile = take_array(&cursor, sizeof(*profile));

#define X(name)                                                                                    \
    profile->name.capacity = profile->name.len;                                                    \
    profile->name.items = take_array(&cursor, profile->name.len * VEC_ITEM_SIZE(&profile->name));
    PROFILE_ARRAYS(X)
#undef X
#define X(name) profile->name = take_keys(&cursor, intern_count(&profile->name));
    PROFILE_INTERNS(X)
#undef X
    return profile;
}
