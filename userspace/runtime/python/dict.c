#include "runtime/python/dict.h"

#include <string.h>
#include <sys/param.h>

#define MAX_ITEMS 4096

/* PyDictKeysObject, from Objects/dict-common.h, which is not installed. An index of `size` numbers
 * follows, and then the entries. */
struct keys_head {
    uint64_t references;
    uint64_t size;
    uint64_t lookup;
    uint64_t usable;
    uint64_t entry_count;
};

static uint64_t index_bytes(uint64_t size)
{
    return size * (size <= UINT8_MAX ? 1 : size <= UINT16_MAX ? 2 : 4);
}

static void read_words(struct target_memory *memory, uint64_t address, uint64_t count,
                       struct u64_list *out)
{
    count = MIN(count, MAX_ITEMS);
    VEC_RESERVE(out, count + 1);
    out->len = target_read(memory, address, out->items, count * sizeof(*out->items)) ? count : 0;
}

bool python_read_dict(const struct python_reader *reader, uint64_t address,
                      struct python_entries *out)
{
    struct target_memory *memory = reader->memory;
    struct {
        uint64_t keys;
        uint64_t values; /* or 0, where the entries hold them */
    } dict;
    struct keys_head head;

    if (!address ||
        !target_read(memory, address + reader->release->scopes.dict_keys, &dict, sizeof(dict)) ||
        !target_read(memory, dict.keys, &head, sizeof(head)) || head.entry_count > head.size)
        return false;

    size_t count = MIN(head.entry_count, MAX_ITEMS);
    AUTO_VEC struct u64_list values = {0};

    VEC_RESERVE(out, count + 1);
    if (!target_read(memory, dict.keys + sizeof(head) + index_bytes(head.size), out->items,
                     count * sizeof(*out->items)))
        return false;
    out->len = count;
    if (dict.values)
        read_words(memory, dict.values, count, &values);
    for (size_t i = 0; i < values.len; i++)
        out->items[i].value = values.items[i];
    return !dict.values || values.len == count;
}

void python_read_tuple(const struct python_reader *reader, uint64_t address, struct u64_list *out)
{
    const struct python_release *release = reader->release;

    /* Its length is where that of any object with items is. */
    if (address)
        read_words(reader->memory, address + release->scopes.tuple_items,
                   target_u64(reader->memory, address + release->offsets.bytes_len), out);
}

uint64_t python_find_entry(const struct python_reader *reader, const struct python_entries *entries,
                           size_t count, const char *key)
{
    char text[RUNTIME_TEXT_BYTES];

    for (size_t i = 0; i < MIN(count, entries->len); i++) {
        const struct python_entry *entry = &entries->items[i];

        if (entry->value && python_read_string(reader, entry->key, text, NULL) &&
            !strcmp(text, key))
            return entry->value;
    }
    return 0;
}
