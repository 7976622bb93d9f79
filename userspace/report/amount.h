/* A profile's values as people read them. */
#pragma once

#include <stdint.h>

struct amount_text {
    char text[32];
};

/* "1.25 s" or "3.00 MiB" for a unit of time or of memory, and the plain number for any other. */
struct amount_text amount_text(int64_t value, const char *unit);

/* The same with its sign: "+3.00 MiB". */
struct amount_text amount_change_text(int64_t change, const char *unit);

/* The sample type's name, as it reads after that number: "1 sample". */
const char *amount_noun(int64_t value, const char *type);

/* The greater of `width` and the length of that text. */
int amount_widen(int width, int64_t value, const char *unit);

/* 0 where `whole` is. */
static inline double amount_percent(int64_t part, int64_t whole)
{
    return whole ? 100 * (double)part / (double)whole : 0;
}
