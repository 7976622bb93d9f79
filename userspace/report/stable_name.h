/* The part of a function's name that stays the same from build to build and from run to run. */
#pragma once

#include <stdbool.h>

struct stable_name_rules {
    bool keeps_dotted_words; /* in Go or Java, "main.cold" is a name and not a part of main */
    bool keeps_offset;       /* "libz.so.1+0x3a40" is the same code in both profiles */
};

/* Caller frees. */
char *stable_name(const char *name, struct stable_name_rules rules);
