/* Decides which variants of a name are one function, and words what tells the functions apart. */
#pragma once

#include "profile/variants.h"

/* What a reader sees beside a function's name. Namesakes that this tells apart keep their name. */
enum namesake_context {
    NAMESAKES_SHOW_PROCESS = 1,
    NAMESAKES_SHOW_DSO = 2,
    NAMESAKES_SHOW_FILE = 4,
};

/* Sets the `qualifier` of each variant that has a namesake. `shown` is of namesake_context. */
void qualify_variants(struct variants *variants, unsigned shown);
