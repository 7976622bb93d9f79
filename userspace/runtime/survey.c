#include "runtime/survey.h"

#include <event2/event.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arch/arch.h"
#include "process/proc.h"
#include "runtime/attached.h"

/* Where a program that is only a launcher has its runtime, from the program's folder. */
#define LIBRARY_FOLDERS "../lib,../lib/" ARCH_MULTIARCH

struct surveyor {
    struct event_base *loop;
    struct inspector *inspector;
    struct object_files *files;
    VEC(struct inspected_file *) listed; /* held, and numbered as the survey's files are */
    struct runtime_survey *out;
};

static void on_inspected(void *context, struct inspected_file *file)
{
    (void)context;
    file->users++; /* for good: a survey is short */
}

/* The match has no file where there is no runtime. */
static struct runtime_match inspect(struct surveyor *surveyor, const struct address_space *space)
{
    struct runtime_match match;

    do
        match = inspector_search(surveyor->inspector, space);
    while (match.file && match.file->is_pending && !event_base_loop(surveyor->loop, EVLOOP_ONCE));
    return match.file && match.file->found ? match : (struct runtime_match){0};
}

static struct surveyed_runtime *entry_of(struct surveyor *surveyor, struct inspected_file *file)
{
    size_t index = 0;

    while (index < surveyor->listed.len && surveyor->listed.items[index] != file)
        index++;
    if (index == surveyor->listed.len) {
        const char *refusal = file->found->refusal;

        VEC_PUSH(&surveyor->listed, file);
        VEC_PUSH(&surveyor->out->files, {.runtime = file->found->runtime,
                                         .version = xstrdup(file->found->file.version),
                                         .path = xstrdup(file->path),
                                         .refusal = *refusal ? xstrdup(refusal) : NULL});
    }
    return &surveyor->out->files.items[index];
}

static void add_region(struct surveyor *surveyor, struct address_space *space,
                       const struct code_region *region, uint32_t pid)
{
    struct mapping *mapping = inspector_prospect(surveyor->inspector, region, false)
                                  ? address_space_map(space, region, 1)
                                  : NULL;

    if (!mapping)
        return;
    mapping->file = object_files_open(surveyor->files, region, &(struct file_origin){.pid = pid});
    if (!mapping->file->is_elf)
        object_file_release(TAKE(mapping->file));
}

/* Some runtimes tell their version, or that they are not supported, only once they run. */
static void try_process(struct surveyed_runtime *entry, uint32_t pid, struct runtime_match match)
{
    struct attached_runtime *runtime = attached_new(pid, match, NULL);
    AUTO_ERROR struct error *refusal = NULL;

    attached_try(runtime, &refusal);
    if (refusal)
        entry->refusal = xstrdup(refusal->message);
    if (*runtime->attachment.version) {
        free(entry->version);
        entry->version = xstrdup(runtime->attachment.version);
    }
    attached_free(runtime);
}

static void add_process(struct surveyor *surveyor, uint32_t pid)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    AUTO(address_space_free) struct address_space space = {0};

    if (!proc_maps_read(pid, &maps))
        return;
    VEC_FOR_EACH(region, &maps.regions)
        add_region(surveyor, &space, region, pid);

    struct runtime_match match = inspect(surveyor, &space);
    struct surveyed_runtime *entry = match.file ? entry_of(surveyor, match.file) : NULL;

    if (entry && !entry->processes++ && !entry->refusal)
        try_process(entry, pid, match);
}

/* Returns whether the file holds a runtime. */
static bool add_file(struct surveyor *surveyor, const char *path)
{
    AUTO(address_space_free) struct address_space space = {0};
    AUTO_FREE char *real_path = realpath(path, NULL);
    struct stat status;

    if (!real_path || stat(real_path, &status))
        return false;
    add_region(surveyor, &space,
               &(struct code_region){.start = 1,
                                     .end = 1 + (uint64_t)status.st_size,
                                     .inode = {.device = status.st_dev, .number = status.st_ino},
                                     .name = real_path},
               (uint32_t)getpid());

    struct runtime_match match = inspect(surveyor, &space);

    return match.file && entry_of(surveyor, match.file);
}

/* Returns whether there is such a program. */
static bool add_program(struct surveyor *surveyor, const struct runtime_ops *ops, const char *path)
{
    AUTO_FREE char *program = realpath(path, NULL);

    if (!program || add_file(surveyor, program))
        return program;
    *strrchr(program, '/') = '\0';

    AUTO_FREE char *pattern =
        xasprintf("%s/{%s}/*", program, ops->library_folder ?: LIBRARY_FOLDERS);
    glob_t files = {0};

    glob(pattern, GLOB_BRACE, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        if (ops->is_usual_file(basename(files.gl_pathv[i])))
            add_file(surveyor, files.gl_pathv[i]);
    }
    globfree(&files);
    return true;
}

static void add_programs(struct surveyor *surveyor, const struct runtime_ops *ops,
                         const char *search_path)
{
    AUTO_FREE char *folders = xstrdup(search_path);

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, ops->name);
        AUTO_FREE char *numbered_path = xasprintf("%s3", path); /* as in python3 */

        if (*folder == '/' && !add_program(surveyor, ops, path))
            add_program(surveyor, ops, numbered_path);
    }
}

void runtime_survey_take(struct event_base *loop, const char *search_path,
                         struct runtime_survey *out)
{
    struct surveyor surveyor = {.loop = loop,
                                .inspector = inspector_new(loop, 0, on_inspected, NULL),
                                .files = object_files_new(NULL),
                                .out = out};
    AUTO_VEC struct id_list pids = {0};

    proc_list_processes(&pids);
    VEC_FOR_EACH(pid, &pids)
        add_process(&surveyor, *pid);
    for (size_t i = 0; search_path && i < RUNTIME_COUNT; i++)
        add_programs(&surveyor, runtimes[i], search_path);
    VEC_FREE(&surveyor.listed);
    inspector_free(surveyor.inspector);
    object_files_free(surveyor.files);
}

void runtime_survey_free(struct runtime_survey *survey)
{
    VEC_FOR_EACH(file, &survey->files) {
        free(file->version);
        free(file->path);
        free(file->refusal);
    }
    VEC_FREE(&survey->files);
}
