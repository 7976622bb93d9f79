#include "runtime/marks.h"

#include <string.h>
#include <sys/param.h>

#define GUESS " [guess]"
#define UNKNOWN_INLINED "[unknown]"

void mark_as_guess(struct runtime_names *names, size_t index)
{
    char *name = names->lines[index].function;
    size_t len = MIN(strlen(name), RUNTIME_TEXT_BYTES - sizeof(GUESS));

    names->has_guess = true;
    if (strcmp(name, UNKNOWN_INLINED) != 0 && !strstr(name, GUESS))
        memcpy(name + len, GUESS, sizeof(GUESS));
}

void mark_unknown_inlined(struct runtime_names *names)
{
    names->has_guess = true;
    names->lines[names->count++] = (struct runtime_line){.function = UNKNOWN_INLINED};
}
