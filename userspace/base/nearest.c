#include "base/nearest.h"

#include <string.h>
#include <sys/param.h>

#define WORD_MAX_LEN 32

/* Insertions, deletions, changes and swaps of two neighbours each count as one. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t cost[WORD_MAX_LEN + 1][WORD_MAX_LEN + 1];
    size_t a_len = strlen(a);
    size_t b_len = strlen(b);

    for (size_t i = 0; i <= a_len; i++) {
        for (size_t j = 0; j <= b_len; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }

            size_t least = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;

            least = MIN(least, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = least;
        }
    }
    return cost[a_len][b_len];
}

void nearest_offer(struct nearest *search, const char *name)
{
    size_t word_len = strlen(search->word);
    size_t name_len = strlen(name);
    size_t shared_len = MIN(word_len, name_len);

    if (word_len > WORD_MAX_LEN || name_len > WORD_MAX_LEN)
        return;

    size_t distance = edit_distance(search->word, name);

    /* "dur" and "frequency" are as good as one slip. */
    if (shared_len >= 3 && !strncmp(search->word, name, shared_len))
        distance = MIN(distance, 1);
    if (distance <= (word_len + 1) / 3 && (!search->best || distance < search->distance)) {
        search->best = name;
        search->distance = distance;
    }
}
