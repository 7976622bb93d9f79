/* Finds the name that a mistyped word most likely meant. */
#pragma once

#include <stddef.h>

/* Set `word`, offer each name, then read `best`. */
struct nearest {
    const char *word;
    const char *best; /* NULL while nothing is close */
    size_t distance;
};

void nearest_offer(struct nearest *search, const char *name);
