#include "report/guesses.h"

#include <string.h>

#include "profile/frames.h"
#include "profile/namesakes.h"

#define GUESS " [guess]"

/* Adds the names without their mark. */
static void collect_guessed(const struct profile *profile, struct intern *out)
{
    AUTO_VEC struct frame_names names = {0};

    frames_of_profile(profile, &names);
    VEC_FOR_EACH(string, &names) {
        const char *name = profile_string(profile, *string);
        size_t len = namesakes_bare_length(name);

        if (!strcmp(name + len, GUESS))
            intern_add(out, name, len);
    }
}

static void mark_guessed(struct profile *profile, const struct intern *guessed)
{
    uint32_t count = profile_function_count(profile), number;
    AUTO_FREE uint32_t *renamed = xcalloc(count + 1, sizeof(*renamed));

    for (uint32_t index = 0; index < count; index++) {
        struct profile_function function = *profile_function(profile, index);
        const char *name = profile_string(profile, function.name);

        renamed[index] = index;
        if (intern_find(guessed, name, strlen(name), &number)) {
            AUTO_FREE char *marked = xasprintf("%s" GUESS, name);

            function.name = function.system_name = profile_add_string(profile, marked);
            renamed[index] = profile_add_function(profile, &function);
        }
    }
    VEC_FOR_EACH(line, &profile->lines)
        line->function = renamed[line->function];
}

void guesses_share_marks(struct profile *before, struct profile *after)
{
    AUTO(intern_free) struct intern guessed = {0};

    collect_guessed(before, &guessed);
    collect_guessed(after, &guessed);
    if (!intern_count(&guessed))
        return;
    mark_guessed(before, &guessed);
    mark_guessed(after, &guessed);
}
