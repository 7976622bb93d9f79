#include "profile/origins.h"

#include <ctype.h>
#include <string.h>

/* Paths whose last so many parts agree are told apart by the whole path. */
#define MAX_PARTS 16

static char *normalize(const char *path)
{
    char *clean = xcalloc(strlen(path) + 1, 1);
    char *floor = clean + (*path == '/'); /* ".." takes nothing from before it */
    char *end = floor;

    *clean = '/';
    for (size_t len; *path; path += len + (path[len] == '/')) {
        len = strcspn(path, "/");

        bool is_up = len == 2 && !strncmp(path, "..", 2);

        if (!len || (len == 1 && *path == '.'))
            continue;
        if (is_up && end > floor) {
            while (end > floor && *--end != '/')
                ;
            continue;
        }
        if (end > clean && end[-1] != '/')
            *end++ = '/';
        end = mempcpy(end, path, len);
        floor = is_up ? end : floor;
    }
    *end = '\0';
    return clean;
}

uint32_t origins_add(struct origins *origins, const char *path, bool is_base)
{
    AUTO_FREE char *clean = normalize(path);

    if (!origins->list.len) {
        intern_add(&origins->paths, "", 1);
        VEC_PUSH(&origins->list, {.is_in = {true, true}});
    }

    uint32_t origin = intern_add(&origins->paths, clean, strlen(clean) + 1);

    if (origin >= origins->list.len)
        VEC_PUSH(&origins->list, {0});
    origins->list.items[origin].is_in[is_base] = true;
    return origin;
}

const char *origins_path(const struct origins *origins, uint32_t origin)
{
    return (const char *)intern_get(&origins->paths, origin).data;
}

static const char *last_parts(const char *path, size_t count)
{
    for (const char *at = path + strlen(path); at > path; at--) {
        if (at[-1] == '/' && !--count)
            return at;
    }
    return path;
}

/* The length of "libz" in "libz.so.1.3", of "requests" in "requests-2.31". */
static size_t stem_length(const char *part)
{
    size_t len = 0;

    while (part[len] && part[len] != '/' &&
           !(strchr("-.", part[len]) && isdigit((unsigned char)part[len + 1])) &&
           !(!strncmp(part + len, ".so", 3) && strchr(".", part[len + 3])))
        len++;
    return len;
}

/* What is known of the folders of all paths. */
struct folders {
    struct intern in[2]; /* that hold a path of the profile, or of the base, at any depth */
    struct intern of_shared_entries;
};

static void folders_free(struct folders *folders)
{
    intern_free(&folders->in[false]);
    intern_free(&folders->in[true]);
    intern_free(&folders->of_shared_entries);
}

static void collect_folders(const struct origins *origins, struct folders *out)
{
    for (uint32_t index = 1; index < origins->list.len; index++) {
        const struct origin *origin = &origins->list.items[index];
        const char *path = origins_path(origins, index);

        if (origin->entries > 0 && origin->is_in[false] && origin->is_in[true])
            intern_add(&out->of_shared_entries, path, (size_t)(last_parts(path, 1) - path));
        for (size_t parts = 1; parts <= MAX_PARTS; parts++) {
            size_t len = (size_t)(last_parts(path, parts) - path);

            for (int is_base = 0; len && is_base < 2; is_base++) {
                if (origin->is_in[is_base])
                    intern_add(&out->in[is_base], path, len);
            }
        }
    }
}

static bool has(const struct intern *set, const char *text, size_t len)
{
    uint32_t number;

    return intern_find(set, text, len, &number);
}

/* Whether a tree of sources moved from `old` to `new`, whose last `parts` agree. It did not if both
 * folders are in one profile, or lie beside a program that stayed where it was, as
 * users/views.py and orders/views.py do. */
static bool has_moved(const struct folders *folders, const char *old, const char *new, size_t parts)
{
    size_t old_len = (size_t)(last_parts(old, parts) - old);
    size_t new_len = (size_t)(last_parts(new, parts) - new);
    size_t shared = 0;
    bool is_in_program = has(&folders->of_shared_entries, "", 0) && *old != '/';

    for (size_t i = 0; i < old_len && i < new_len && old[i] == new[i]; i++) {
        if (old[i] != '/')
            continue;
        shared = i + 1;
        is_in_program |= has(&folders->of_shared_entries, old, shared);
    }

    size_t stem = stem_length(old + shared);

    if (shared == old_len || shared == new_len ||
        (stem && stem == stem_length(new + shared) && !strncmp(old + shared, new + shared, stem)))
        return true;
    return !is_in_program && !has(&folders->in[false], old, old_len) &&
           !has(&folders->in[true], new, new_len);
}

static bool is_single(const struct origin *origin)
{
    return !origin->is_paired && origin->is_in[false] != origin->is_in[true];
}

static void pair(struct origins *origins, uint32_t old, uint32_t new)
{
    origins->list.items[old].successor = new;
    origins->list.items[old].is_paired = origins->list.items[new].is_paired = true;
}

/* The paths that end alike, in the profile and in the base. */
struct rivals {
    uint32_t counts[2];
    uint32_t last[2];
};

/* Pairs the paths that are alone on their sides in ending as they do. With no `parts`, a file's
 * name without its version is what must agree. */
static void pair_by_end(struct origins *origins, const struct folders *folders, size_t parts)
{
    AUTO(intern_free) struct intern ends = {0};
    AUTO_VEC VEC(struct rivals) rivals = {0};

    for (uint32_t index = 1; index < origins->list.len; index++) {
        const struct origin *origin = &origins->list.items[index];

        if (!is_single(origin))
            continue;

        const char *end = last_parts(origins_path(origins, index), parts ?: 1);
        uint32_t number = intern_add(&ends, end, parts ? strlen(end) : stem_length(end));

        if (number >= rivals.len)
            VEC_PUSH(&rivals, {0});
        rivals.items[number].counts[origin->is_in[true]]++;
        rivals.items[number].last[origin->is_in[true]] = index;
    }
    VEC_FOR_EACH(rival, &rivals) {
        uint32_t old = rival->last[true], new = rival->last[false];

        if (rival->counts[true] == 1 && rival->counts[false] == 1 &&
            (origins->are_binaries ||
             has_moved(folders, origins_path(origins, old), origins_path(origins, new), parts)))
            pair(origins, old, new);
    }
}

/* A program may have another name in each profile: app-old and app-new, v1.py and v2.py. */
static void pair_programs(struct origins *origins)
{
    uint32_t busiest[2] = {0};
    double most[2] = {0};

    for (uint32_t index = 1; index < origins->list.len; index++) {
        const struct origin *origin = &origins->list.items[index];
        bool is_base = origin->is_in[true];

        if (is_single(origin) && origin->entries > most[is_base]) {
            busiest[is_base] = index;
            most[is_base] = origin->entries;
        }
    }
    if (busiest[false] && busiest[true])
        pair(origins, busiest[true], busiest[false]);
}

void origins_pair(struct origins *origins)
{
    AUTO(folders_free) struct folders folders = {0};

    collect_folders(origins, &folders);
    for (size_t parts = MAX_PARTS; parts; parts--)
        pair_by_end(origins, &folders, parts);
    if (origins->are_binaries)
        pair_by_end(origins, &folders, 0);
    pair_programs(origins);
}

void origins_shorten(const struct origins *origins, const uint32_t *which, size_t count,
                     const char **ends)
{
    AUTO_FREE uint32_t *numbers = xcalloc(count, sizeof(*numbers));
    size_t left = count;

    memset((void *)ends, 0, count * sizeof(*ends));
    for (size_t parts = 1; left; parts++) {
        AUTO(intern_free) struct intern seen = {0};
        AUTO_FREE uint32_t *uses = xcalloc(count, sizeof(*uses));

        for (size_t i = 0; i < count; i++) {
            const char *end = last_parts(origins_path(origins, which[i]), parts);

            numbers[i] = intern_add(&seen, end, strlen(end));
            uses[numbers[i]]++;
        }
        for (size_t i = 0; i < count; i++) {
            const char *path = origins_path(origins, which[i]);

            if (ends[i] || (uses[numbers[i]] > 1 && parts < MAX_PARTS))
                continue;
            ends[i] = uses[numbers[i]] > 1 ? path : last_parts(path, parts);
            left--;
        }
    }
}

void origins_free(struct origins *origins)
{
    intern_free(&origins->paths);
    VEC_FREE(&origins->list);
}
