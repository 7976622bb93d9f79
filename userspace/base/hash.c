#include "base/hash.h"

#include <string.h>

uint64_t hash_bytes(const void *data, size_t len)
{
    const uint8_t *at = data;
    uint64_t hash = hash_combine(0, len);
    uint64_t word;

    for (; len >= sizeof(word); at += sizeof(word), len -= sizeof(word)) {
        memcpy(&word, at, sizeof(word));
        hash = hash_combine(hash, word);
    }
    /* The last word may overlap the one before it. */
    if (at != data) {
        memcpy(&word, at + len - sizeof(word), sizeof(word));
        return hash_combine(hash, word);
    }
    for (word = 0; len; len--)
        word = word << 8 | at[len - 1];
    return hash_combine(hash, word);
}
