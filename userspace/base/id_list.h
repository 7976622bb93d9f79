/* Lists of small numbers, written as the kernel writes CPU lists: "0-3,8". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/vec.h"

struct id_list {
    uint32_t *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Appends the numbers in `text`, each at most `max_id`. White space around them is ignored. */
MUST_USE struct error *id_list_parse(const char *text, uint32_t max_id, struct id_list *out);

bool id_list_has(const struct id_list *list, uint32_t id);
