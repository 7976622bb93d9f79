#include "process/cgroup.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "process/proc.h"

#define PROC_CGROUP_MAX_BYTES (64 * KIB)
#define STATIC_POD_UID_DIGITS 32

/* A part of a path. It has no NUL of its own. */
struct name {
    const char *text;
    size_t len;
};

char *cgroup_path_from_names(struct span names)
{
    struct cursor cursor = cursor_over(names);
    AUTO_VEC VEC(const char *) inner_first = {0};
    struct bytes path = {0};

    for (const char *name = cursor_string(&cursor); *name; name = cursor_string(&cursor))
        VEC_PUSH(&inner_first, name);
    if (cursor.failed || !cursor_u8(&cursor))
        VEC_APPEND(&path, "...", strlen("..."));
    for (size_t i = inner_first.len; i--;) {
        VEC_PUSH(&path, '/');
        VEC_APPEND(&path, inner_first.items[i], strlen(inner_first.items[i]));
    }
    VEC_PUSH(&path, 0);
    return (char *)path.items;
}

/* Steps from the last name to the first. Start with a zeroed `name`. */
static bool previous_name(const char *path, struct name *name)
{
    if (name->text == path)
        return false;

    const char *end = name->text ? name->text - 1 : path + strlen(path);
    const char *start = end;

    while (start > path && start[-1] != '/')
        start--;
    *name = (struct name){start, (size_t)(end - start)};
    return true;
}

static bool ends_with(struct name name, const char *suffix)
{
    size_t len = strlen(suffix);

    return name.len > len && !memcmp(name.text + name.len - len, suffix, len);
}

static bool is_hex(const char *text, size_t len)
{
    return strspn(text, "0123456789abcdef") >= len;
}

char *cgroup_systemd_unit(const char *path)
{
    static const char *const kinds[] = {".service", ".scope", ".socket", ".mount", ".swap"};

    for (struct name name = {0}; previous_name(path, &name);) {
        /* systemd puts '_' before a name that could clash with one of the kernel's files. */
        int escape = name.text[0] == '_';

        for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
            if (ends_with(name, kinds[i]))
                return xasprintf("%.*s", (int)name.len - escape, name.text + escape);
        }
    }
    return NULL;
}

/* The name is ID, RUNTIME-ID or SLICE:RUNTIME:ID, perhaps as a scope. Returns where the ID is. */
static const char *container_id_in(struct name name)
{
    if (ends_with(name, ".scope"))
        name.len -= strlen(".scope");
    if (name.len < CONTAINER_ID_DIGITS)
        return NULL;
    name.len -= CONTAINER_ID_DIGITS;
    if (name.len && !ends_with(name, "-") && !ends_with(name, ":"))
        return NULL;
    if (ends_with(name, "-conmon-")) /* the monitor, which runs beside its container */
        return NULL;
    return is_hex(name.text + name.len, CONTAINER_ID_DIGITS) ? name.text + name.len : NULL;
}

static const char *find_container(const char *path, const char *id_prefix)
{
    for (struct name name = {0}; previous_name(path, &name);) {
        const char *id = container_id_in(name);

        if (id && text_starts_with(id, id_prefix))
            return id;
    }
    return NULL;
}

bool cgroup_container_id(const char *path, char id[CONTAINER_ID_DIGITS + 1])
{
    const char *found = find_container(path, "");

    if (found) {
        memcpy(id, found, CONTAINER_ID_DIGITS);
        id[CONTAINER_ID_DIGITS] = 0;
    }
    return found;
}

bool cgroup_is_in_container(const char *path, const char *id_prefix)
{
    return find_container(path, id_prefix);
}

bool cgroup_pod_uid(const char *path, char uid[POD_UID_MAX_CHARS + 1])
{
    bool is_found = false;

    for (const char *at = strstr(path, "pod"); at; at = strstr(at + 1, "pod")) {
        const char *digits = at + strlen("pod");
        size_t len = strspn(digits, "0123456789abcdef-_");

        if (at == path || !strchr("/-", at[-1]) || !strchr("/.", digits[len]) ||
            (len != POD_UID_MAX_CHARS && len != STATIC_POD_UID_DIGITS))
            continue;
        memcpy(uid, digits, len);
        uid[len] = 0;
        for (char *underscore; (underscore = strchr(uid, '_'));)
            *underscore = '-';
        is_found = true;
    }
    return is_found;
}

/* Returns false where the process is in another container than the one in `id`, which may be "". */
static bool note_container_of(uint32_t pid, const char *id_prefix, char *id)
{
    AUTO_BYTES struct bytes text = {0};

    if (!proc_read_entry(pid, "cgroup", PROC_CGROUP_MAX_BYTES, &text))
        return true;
    for (char *rest = (char *)text.items; rest;) {
        const char *found = find_container(strsep(&rest, "\n"), id_prefix);

        if (!found)
            continue;
        if (*id && memcmp(id, found, CONTAINER_ID_DIGITS) != 0)
            return false;
        memcpy(id, found, CONTAINER_ID_DIGITS);
    }
    return true;
}

struct error *cgroup_require_container(const char *id_prefix)
{
    char id[CONTAINER_ID_DIGITS] = "";
    AUTO_VEC struct id_list pids = {0};

    proc_list_processes(&pids);
    VEC_FOR_EACH(pid, &pids) {
        if (!note_container_of(*pid, id_prefix, id))
            return error_new("container %s: more than one ID starts so; give more digits",
                             id_prefix);
    }
    if (!*id)
        return error_new("container %s: no such container runs in this PID namespace", id_prefix);
    return NULL;
}
