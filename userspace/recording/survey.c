#include "recording/survey.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/text.h"
#include "process/proc.h"
#include "recording/sample_counts.h"

#define MAX_FILES (1 << 19)
#define MAX_KERNEL_MAPS 4096
#define MAX_JIT_PROCESSES 65536

struct pass {
    struct perf_file *file;
    struct survey *survey;
    struct sample_counts counts;
    struct bytes name;
    uint64_t lost_records;
    uint64_t lost_samples;
};

static uint64_t path_key(const char *path)
{
    return hash_bytes(path, strlen(path));
}

static uint64_t file_key(const struct code_region *region)
{
    uint64_t key = hash_combine(path_key(region->name), region->inode.device);

    return hash_combine(hash_combine(key, region->inode.number), region->inode.generation);
}

const struct surveyed_file *survey_file(const struct survey *survey,
                                        const struct code_region *region)
{
    return u64_map_get(&survey->files, file_key(region));
}

const struct surveyed_path *survey_path(const struct survey *survey, const char *path)
{
    return u64_map_get(&survey->paths, path_key(path));
}

uint64_t survey_jit_exit_ns(const struct survey *survey, uint32_t pid)
{
    const uint64_t *exit_ns = u64_map_get(&survey->jit_exits, pid);

    return exit_ns ? *exit_ns : 0;
}

/* These have inodes, but their process fills them. */
static bool is_memory(const struct code_region *region)
{
    return text_starts_with(region->name, "/dev/zero") ||
           text_starts_with(region->name, "/anon_hugepage") ||
           text_starts_with(region->name, "/SYSV") ||
           (text_starts_with(region->name, "/memfd:") && region->is_shared);
}

bool survey_parse_side_record(const struct recorded_event *event, const struct file_record *record,
                              struct bytes *name, struct side_record *out)
{
    if (!side_record_parse(&event->attr, record->bytes, out))
        return false;
    name->len = 0;
    VEC_APPEND(name, out->region.name, strlen(out->region.name) + 1);
    proc_trim_deleted((char *)name->items);
    out->region.name = (const char *)name->items;
    if (out->type == SIDE_MAP && is_memory(&out->region)) {
        out->region.inode = (struct inode_id){0};
        out->region.file_offset = 0;
    }
    return true;
}

static void *get_or_add(struct u64_map *map, uint64_t key, size_t size)
{
    void *value = u64_map_get(map, key);

    if (!value) {
        value = xcalloc(1, size);
        u64_map_put(map, key, value);
    }
    return value;
}

/* perf makes up the records of earlier mappings without their generation. */
static bool is_same_file(const struct surveyed_file *a, const struct surveyed_file *b)
{
    return a->inode.device == b->inode.device && a->inode.number == b->inode.number &&
           (a->inode.generation == b->inode.generation || !a->inode.generation ||
            !b->inode.generation);
}

static void note_file(struct survey *survey, const struct side_record *side)
{
    const struct code_region *region = &side->region;
    struct surveyed_file *file = u64_map_get(&survey->files, file_key(region));

    if (!file && survey->files.len < MAX_FILES) {
        struct surveyed_path *path =
            get_or_add(&survey->paths, path_key(region->name), sizeof(*path));

        file = get_or_add(&survey->files, file_key(region), sizeof(*file));
        *file = (struct surveyed_file){.inode = region->inode, .first_mapped_ns = UINT64_MAX};
        recorded_id_format(side->build_id, file->build_id);
        path->is_ambiguous |= path->first && !is_same_file(path->first, file);
        if (!path->first || !path->first->inode.generation)
            path->first = file;
    }
    if (file)
        file->first_mapped_ns = MIN(file->first_mapped_ns, side->origin.time_ns);
}

static void note_kernel_map(struct survey *survey, const struct side_record *side)
{
    if (survey->kernel_maps.len == MAX_KERNEL_MAPS)
        return;

    struct surveyed_kernel_map map = {xstrdup(side->region.name), side->region.start,
                                      side->region.end, side->region.file_offset, ""};

    recorded_id_format(side->build_id, map.build_id);
    VEC_PUSH(&survey->kernel_maps, map);
}

static void note_side_record(struct pass *pass, const struct side_record *side)
{
    struct survey *survey = pass->survey;
    uint64_t *exit_ns = u64_map_get(&survey->jit_exits, side->pid);

    survey->end_ns = MAX(survey->end_ns, side->origin.time_ns);
    if (side->type == SIDE_MAP && side->region.inode.number)
        note_file(survey, side);
    else if (side->type == SIDE_MAP && side->region.name[0] == '/' &&
             survey->jit_exits.len < MAX_JIT_PROCESSES)
        get_or_add(&survey->jit_exits, side->pid, sizeof(*exit_ns));
    else if (side->type == SIDE_EXIT && side->pid == side->tid && exit_ns && !*exit_ns)
        *exit_ns = side->origin.time_ns;
    else if (side->type == SIDE_KERNEL_MAP)
        note_kernel_map(survey, side);
    else if (side->type == SIDE_LOST)
        pass->lost_records += side->lost_count;
    else if (side->type == SIDE_LOST_SAMPLES)
        pass->lost_samples += side->lost_count;
}

static void note_sample(struct pass *pass, const struct recorded_event *event,
                        const struct sample_record *sample)
{
    struct survey *survey = pass->survey;

    sample_counts_take(&pass->counts, pass->file, event, sample);
    VEC_FOR_EACH(count, &pass->counts.list) {
        while (survey->sample_counts.len <= count->event->index)
            VEC_PUSH(&survey->sample_counts, 0);
        survey->sample_counts.items[count->event->index]++;
        survey->sample_count++;
        survey->has_weights |= count->weight != 1;
        survey->lacks_time |= !sample->origin.time_ns;
        survey->first_ns = MIN(survey->first_ns, sample->origin.time_ns);
        if (sample->origin.time_ns >= survey->last_ns) {
            survey->last_ns = sample->origin.time_ns;
            survey->last_period = count->weight;
        }
    }
}

static void note_record(struct pass *pass, const struct file_record *record)
{
    const struct recorded_event *event = perf_file_event_of(pass->file, record);
    struct sample_record sample;
    struct side_record side;

    if (record->header.type != PERF_RECORD_SAMPLE) {
        if (event && survey_parse_side_record(event, record, &pass->name, &side))
            note_side_record(pass, &side);
    } else if (event && sample_record_parse(&event->attr, record->bytes, &sample)) {
        note_sample(pass, event, &sample);
    } else {
        pass->survey->unreadable_count++;
    }
}

static void list_build_ids(const struct perf_file *file, struct survey *survey)
{
    VEC_FOR_EACH(listed, &file->build_ids) {
        struct surveyed_path *path =
            get_or_add(&survey->paths, path_key(listed->path), sizeof(*path));

        path->is_ambiguous |= path->listed_id[0] && strcmp(path->listed_id, listed->id) != 0;
        memcpy(path->listed_id, listed->id, sizeof(listed->id));
    }
}

void survey_take(struct perf_file *file, struct survey *out)
{
    AUTO(record_stream_release)
    struct record_stream *stream = record_stream_new(file->fd, file->data_start, file->data_end);
    struct pass pass = {.file = file, .survey = out};

    out->first_ns = UINT64_MAX;
    for (struct file_record record; record_stream_next(stream, &record);) {
        if (record.header.type >= PERF_FILE_FIRST_TYPE)
            perf_file_absorb(file, &record);
        else
            note_record(&pass, &record);
    }
    if (record_stream_damage(stream))
        out->damage = xstrdup(record_stream_damage(stream));
    out->first_ns = MIN(out->first_ns, out->last_ns);
    out->end_ns = MAX(out->end_ns, out->last_ns);
    /* Since 6.1, perf ends a file with a second count of the samples that found a ring full. */
    out->lost_count = MAX(pass.lost_records, pass.lost_samples);
    list_build_ids(file, out);
    sample_counts_free(&pass.counts);
    VEC_FREE(&pass.name);
}

static void free_values(struct u64_map *map)
{
    U64_MAP_FOR_EACH(slot, map)
        free(slot->value);
    u64_map_free(map);
}

void survey_free(struct survey *survey)
{
    VEC_FOR_EACH(map, &survey->kernel_maps)
        free(map->name);
    VEC_FREE(&survey->kernel_maps);
    VEC_FREE(&survey->sample_counts);
    free_values(&survey->files);
    free_values(&survey->paths);
    free_values(&survey->jit_exits);
    free(survey->damage);
}
