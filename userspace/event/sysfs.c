#include "event/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define PMUS "%s/bus/event_source/devices"
#define FILE_MAX_BYTES (64 * KIB)

void name_list_free(struct name_list *names)
{
    VEC_FOR_EACH(name, names)
        free(*name);
    VEC_FREE(names);
}

/* A name with a dot is a property of an event, such as its unit. */
static int has_no_dot(const struct dirent *entry)
{
    return !strchr(entry->d_name, '.');
}

static int is_folder(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && entry->d_type != DT_REG;
}

static void list_folder(const char *path, int (*is_wanted)(const struct dirent *),
                        struct name_list *out)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_wanted, alphasort);

    for (int i = 0; i < count; i++) {
        VEC_PUSH(out, xstrdup(entries[i]->d_name));
        free(entries[i]);
    }
}

static char *read_line(const char *path)
{
    AUTO_FD int fd = file_open_regular(AT_FDCWD, path);
    AUTO_BYTES struct bytes text = {0};

    if (fd < 0)
        return NULL;

    AUTO_ERROR struct error *error = fd_read_all(fd, FILE_MAX_BYTES, &text);
    const char *line = (const char *)text.items;

    return error ? NULL : xasprintf("%.*s", (int)strcspn(line, "\n"), line);
}

void sysfs_list_pmus(const char *sysfs, struct name_list *out)
{
    AUTO_FREE char *path = xasprintf(PMUS, sysfs);

    list_folder(path, is_folder, out);
}

void sysfs_list_pmu_events(const char *sysfs, const char *pmu, struct name_list *out)
{
    AUTO_FREE char *path = xasprintf(PMUS "/%s/events", sysfs, pmu);

    list_folder(path, has_no_dot, out);
}

void sysfs_list_pmu_terms(const char *sysfs, const char *pmu, struct name_list *out)
{
    AUTO_FREE char *path = xasprintf(PMUS "/%s/format", sysfs, pmu);

    list_folder(path, has_no_dot, out);
}

char *sysfs_read_pmu(const char *sysfs, const char *pmu, const char *format, ...)
{
    char file[2 * EVENT_TEXT_MAX_LEN];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(file, sizeof(file), format, arguments);
    va_end(arguments);

    AUTO_FREE char *path = xasprintf(PMUS "/%s/%s", sysfs, pmu, file);

    return read_line(path);
}

/* Not below debugfs, where a look would make the kernel mount tracefs. */
static char *tracepoints_path(const char *sysfs)
{
    return xasprintf("%s/kernel/tracing/events", sysfs);
}

bool sysfs_has_tracefs(const char *sysfs)
{
    AUTO_FREE char *path = tracepoints_path(sysfs);

    return !faccessat(AT_FDCWD, path, R_OK | X_OK, AT_EACCESS);
}

void sysfs_list_tracepoints(const char *sysfs, struct name_list *out)
{
    AUTO_FREE char *root = tracepoints_path(sysfs);
    AUTO_NAMES struct name_list groups = {0};

    list_folder(root, is_folder, &groups);
    VEC_FOR_EACH(group, &groups) {
        AUTO_FREE char *path = xasprintf("%s/%s", root, *group);
        AUTO_NAMES struct name_list names = {0};

        if (strcmp(*group, "ftrace") != 0) /* it holds the tracers' own record formats */
            list_folder(path, is_folder, &names);
        VEC_FOR_EACH(name, &names)
            VEC_PUSH(out, xasprintf("%s:%s", *group, *name));
    }
}

bool sysfs_read_tracepoint(const char *sysfs, const char *group, const char *name, uint64_t *id)
{
    AUTO_FREE char *root = tracepoints_path(sysfs);
    AUTO_FREE char *path = xasprintf("%s/%s/%s/id", root, group, name);
    AUTO_FREE char *line = read_line(path);

    *id = line ? strtoull(line, NULL, 10) : 0;
    return *id;
}
