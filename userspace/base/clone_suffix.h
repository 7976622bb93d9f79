/* What GCC and LLVM put after the name of a function's copy or part, such as ".isra.0". */
#pragma once

#include <stdbool.h>

enum clone_kind {
    CLONE_RENAMED = 1,     /* the same function under a name that is unique */
    CLONE_SPECIALISED = 2, /* a whole copy, whose arguments may be fewer or elsewhere */
    CLONE_PART = 4,        /* all but the first test, which may have gone into the callers */
    CLONE_COLD = 8,        /* unlikely blocks, reached by a jump */
};

/* Returns `text` where no suffix starts there. */
const char *clone_suffixes_skip(const char *text);

/* Cuts them off the end of `name`, and returns their kinds. A symbol's suffixes are `numbered`, but
 * for ".cold": without a number, ".part" may be a function of Go's. */
unsigned clone_suffixes_cut(char *name, bool numbered);
