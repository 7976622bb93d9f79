#include "cli/commands/annotate/source.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "report/columns.h"
#include "symbolize/late_names.h"

#define ALL_SOURCES_MAX_BYTES (64 * MIB)
#define LINE_MAX_CELLS 160
#define LINE_MAX_BYTES ((size_t)4 * LINE_MAX_CELLS)
#define TAB_CELLS 4

static struct error *read_at_own_path(const char *name, struct source_text *out)
{
    AUTO(source_files_free) struct source_files folder = {0};
    AUTO_FREE char *path = realpath(name, NULL);
    AUTO_FD int fd = path ? late_names_open_file(path) : -1;

    if (fd < 0)
        return error_new("not a readable file here; name its folder with --source-dir");

    AUTO_FREE char *copy = xstrdup(path);

    TRY(source_files_add_folder(&folder, dirname(copy)));
    return source_files_read(&folder, path, &out->content, &out->path);
}

/* 0 where there is no such file. */
static uint64_t modified_ns(const char *path)
{
    struct stat status;

    return !path || stat(path, &status) ? 0 : timespec_to_ns(status.st_mtim);
}

void source_texts_date(struct source_texts *texts, const struct profile *profile, uint32_t mapping)
{
    uint64_t linked_ns =
        modified_ns(profile_string(profile, profile->mappings.items[mapping].path));

    texts->built_by_ns = (uint64_t)profile->time_ns + (uint64_t)profile->duration_ns;
    if (!profile->time_ns)
        texts->built_by_ns = 0;
    /* Builds that fix their files' times choose a whole second. */
    if (linked_ns % NS_PER_SECOND && linked_ns < texts->built_by_ns)
        texts->built_by_ns = linked_ns;
}

static struct error *load(struct source_texts *texts, const char *name, struct source_text *out)
{
    if (texts->content_bytes > ALL_SOURCES_MAX_BYTES)
        return error_new("past the limit of %zu MiB of source", ALL_SOURCES_MAX_BYTES / MIB);

    struct error *error = texts->folders.folders.len
                              ? source_files_read(&texts->folders, name, &out->content, &out->path)
                              : read_at_own_path(name, out);

    texts->content_bytes += out->content.len;
    if (error)
        return error;
    for (const char *line = (const char *)out->content.items; line && *line;
         line += *line == '\n') {
        VEC_PUSH(&out->lines, line);
        line += strcspn(line, "\n");
    }
    if (texts->built_by_ns && modified_ns(out->path) > texts->built_by_ns)
        return error_new("the file is newer than the code that ran; its lines may have moved");
    return NULL;
}

const struct source_text *source_texts_get(struct source_texts *texts, const char *name)
{
    uint32_t number = intern_add(&texts->names, name, strlen(name));

    if (number >= texts->files.len) {
        struct source_text text = {0};

        text.absence = load(texts, name, &text);
        VEC_PUSH(&texts->files, text);
    }
    return &texts->files.items[number];
}

void source_texts_free(struct source_texts *texts)
{
    VEC_FOR_EACH(text, &texts->files) {
        VEC_FREE(&text->content);
        VEC_FREE(&text->lines);
        free(text->path);
        error_free(text->absence);
    }
    VEC_FREE(&texts->files);
    intern_free(&texts->names);
    source_files_free(&texts->folders);
}

char *source_text_line(const struct source_text *text, uint64_t line)
{
    const char *at = line && line <= text->lines.len ? text->lines.items[line - 1] : "";
    AUTO_BYTES struct bytes plain = {0};

    for (; *at && *at != '\n' && plain.len < LINE_MAX_BYTES; at++) {
        if (*at == '\t')
            VEC_APPEND(&plain, "    ", TAB_CELLS - plain.len % TAB_CELLS);
        else if (*at != '\r' || (at[1] && at[1] != '\n'))
            VEC_PUSH(&plain, *at);
    }
    VEC_PUSH(&plain, '\0');
    return column_cut((const char *)plain.items, LINE_MAX_CELLS, COLUMN_KEEP_START);
}
