#include "cli/run/oom_victims.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "profile/last_heap.h"

void oom_victims_add(struct oom_victims *victims, uint32_t pid, const char *comm)
{
    VEC_PUSH(&victims->list, {last_heap_describe_kill(pid, comm), pid, victims->profiles_closed});
}

/* Of the outputs that took every profile so far; a pprof file if there is one. Or NULL. */
static const char *best_path(const struct outputs *outputs, uint64_t profiles)
{
    const char *path = NULL;

    VEC_FOR_EACH(output, &outputs->list) {
        if (output->written_count == profiles && (!path || !strcmp(output->format->name, "pprof")))
            path = output->written_path;
    }
    return path && path_is_stdout(path) ? "the output on stdout" : path;
}

static void tell(const struct oom_victim *victim, const struct profile *profile, const char *path,
                 struct console *console)
{
    AUTO_PROFILE struct profile *heap = last_heap_select(profile, victim->pid);

    if (heap && path)
        console_warn(console, "%s; its last heap profile is in %s, with the label pid=%" PRIu32,
                     victim->what, path, victim->pid);
    else
        console_warn(console, "%s%s", victim->what, heap ? "" : "; it has no heap profile");
}

void oom_victims_tell(struct oom_victims *victims, const struct profile *profile,
                      const struct outputs *outputs, struct console *console)
{
    const char *path = best_path(outputs, ++victims->profiles_told);
    size_t kept = 0;

    VEC_FOR_EACH(victim, &victims->list) {
        if (victim->profile >= victims->profiles_told) {
            victims->list.items[kept++] = *victim;
            continue;
        }
        tell(victim, profile, path, console);
        free(victim->what);
    }
    victims->list.len = kept;
}

void oom_victims_free(struct oom_victims *victims)
{
    VEC_FOR_EACH(victim, &victims->list)
        free(victim->what);
    VEC_FREE(&victims->list);
}
