/* The function names to suggest for a word that is none of them. */
#pragma once

#include "base/nearest.h"

#define NAME_HINTS_MAX 5

/* Set `word`, then offer each name. The names are borrowed. */
struct name_hints {
    const char *word;
    const char *holders[NAME_HINTS_MAX]; /* the shortest names that hold the word */
    struct nearest slip;
    struct nearest last_part_slip; /* without scopes */
    const char *last_part_owner;
};

void name_hints_offer(struct name_hints *hints, const char *name);

/* "; nearest: 'a', 'b'", or NULL where nothing is near. Caller frees. */
char *name_hints_text(const struct name_hints *hints);
