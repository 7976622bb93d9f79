/* The reader. It takes no lock, and any file may be growing, damaged or gone. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/time_text.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/probes.h"
#include "profile/values.h"
#include "store/decoder.h"
#include "store/folder.h"
#include "store/selection.h"
#include "store/snapshot.h"
#include "store/store.h"

#define SECOND_NS ((int64_t)NS_PER_SECOND)
#define SEGMENT_MAX_BYTES (256 * MIB)

struct source_file {
    const char *folder;
    struct segment_file segment;
    size_t index; /* in its folder's list */
};

struct reader {
    const struct store_query *query;
    const struct notice_sink *notices;
    VEC(struct source_file) files; /* in the order of writing */
    struct error *(*read_records)(struct reader *reader, const char *path,
                                  const struct record *records, size_t count);
    struct error *(*take_segment)(void *context, struct profile *segment);
    void (*take_costs)(void *context, const struct interval_costs *interval);
    void *context;
    const char *folder; /* of the segment that is being read */
    struct selection selection;
    bool is_chosen; /* no older segment can change the selection */
    bool has_intervals;
    struct error *refusal; /* of a segment that is whole, but not for us to read */
};

static void reader_free(struct reader *reader)
{
    VEC_FREE(&reader->files);
    error_release(&reader->refusal);
    selection_free(&reader->selection);
}

/* Each store keeps its own order, whatever its clock did. Between stores, the times decide. */
static void add_files(struct reader *reader, const char *folder, const struct segment_files *added)
{
    AUTO_FREE struct source_file *earlier = TAKE(reader->files.items);
    size_t earlier_count = reader->files.len, taken = 0;

    VEC_FREE(&reader->files);
    VEC_FOR_EACH(segment, added) {
        while (taken < earlier_count && earlier[taken].segment.from_unix_s <= segment->from_unix_s)
            VEC_PUSH(&reader->files, earlier[taken++]);
        VEC_PUSH(&reader->files, {folder, *segment, (size_t)(segment - added->items)});
    }
    while (taken < earlier_count)
        VEC_PUSH(&reader->files, earlier[taken++]);
}

static struct error *reader_open(struct reader *reader, const char *const *folders, size_t count)
{
    AUTO(intern_free) struct intern seen = {0};
    AUTO_VEC struct segment_files segments = {0};

    if (reader->query->snapshot) {
        add_files(reader, *folders, &reader->query->snapshot->segments);
        return NULL;
    }
    for (const char *const *folder = folders; folder < folders + count; folder++) {
        AUTO_FD int fd = open(*folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        uint32_t known = intern_count(&seen);
        struct stat status;

        if (fd < 0 || fstat(fd, &status))
            return error_errno(errno, "cannot read the store %s", *folder);

        const uint64_t identity[] = {status.st_dev, status.st_ino};

        if (intern_add(&seen, identity, sizeof(identity)) < known)
            continue;
        TRY_CONTEXT(segment_files_list(fd, &segments), "store %s", *folder);
        add_files(reader, *folder, &segments);
    }
    return NULL;
}

static bool overlaps(const struct store_query *query, int64_t from_ns, int64_t to_ns)
{
    return from_ns <= query->to_unix_ns && to_ns > query->from_unix_ns &&
           (from_ns < query->to_unix_ns || query->from_unix_ns == query->to_unix_ns);
}

static bool is_wanted(const struct store_query *query, const struct record *record)
{
    return overlaps(query, record->time_ns,
                    profile_value_add(record->time_ns, MAX(record->duration_ns, 1)));
}

static void refuse(struct reader *reader, struct error *error)
{
    if (reader->refusal)
        notice(reader->notices, NOTICE_WARNING, "%s", reader->refusal->message);
    error_release(&reader->refusal);
    reader->refusal = error;
}

static void report(struct reader *reader, const char *path, const struct record_scan *scan,
                   bool is_growing)
{
    if (scan->newer_version)
        refuse(reader, error_new("%s has format version %u, and this program reads up to %d: "
                                 "use a newer cbpfprof",
                                 path, scan->newer_version, STORE_FORMAT_VERSION));
    if (scan->repaired)
        notice(reader->notices, NOTICE_WARNING,
               "%s is damaged: %zu of its intervals had to be rebuilt from parity", path,
               scan->repaired);
    if (scan->damaged_bytes)
        notice(reader->notices, NOTICE_WARNING,
               "%s is damaged: skipped %zu bytes; names that only they held show as %s", path,
               scan->damaged_bytes, FRAME_NAME_DAMAGED);
    if (scan->tail_bytes && !is_growing)
        notice(reader->notices, NOTICE_WARNING, "%s is torn or damaged: skipped its last %zu bytes",
               path, scan->tail_bytes);
}

static void release_decoder(struct decoder **decoder)
{
    decoder_free(*decoder);
}

/* Frees `error`, which may be NULL. Returns whether it was. */
static bool note_outcome(struct reader *reader, const char *path, const struct record *record,
                         struct error *error)
{
    if (!error)
        return true;

    AUTO_FREE char *time = time_text_format(record->time_ns);

    notice(reader->notices, NOTICE_WARNING, "%s is damaged at the interval of %s: %s", path, time,
           error->message);
    error_free(error);
    return false;
}

static struct error *read_costs(struct reader *reader, const char *path,
                                const struct record *records, size_t count)
{
    AUTO(release_decoder) struct decoder *decoder = decoder_new();
    AUTO_VEC struct label_costs costs = {0};
    const struct profile *names = decoder_profile(decoder), *types = reader->selection.types;

    if (!types)
        return NULL;

    struct value_type shown = selection_main_type(&reader->selection);
    const char *type = profile_string(types, shown.type), *unit = profile_string(types, shown.unit);

    for (const struct record *record = records; count--; record++) {
        size_t kept = 0;
        bool has_type = false;

        if (!note_outcome(reader, path, record,
                          decoder_add_costs(decoder, record, type, &has_type, &costs)) ||
            !has_type || !is_wanted(reader->query, record))
            continue;
        VEC_FOR_EACH(cost, &costs) {
            if (cost->amount &&
                profile_filter_keeps_labels(reader->query->filter, names, cost->labels))
                costs.items[kept++] = *cost;
        }
        TRY(profile_filter_check(reader->query->filter));
        costs.len = kept;
        reader->take_costs(reader->context,
                           &(struct interval_costs){record->time_ns, record->duration_ns, type,
                                                    unit, names, costs});
        reader->has_intervals = true;
    }
    return NULL;
}

static struct error *read_samples(struct reader *reader, const char *path,
                                  const struct record *records, size_t count)
{
    AUTO(release_decoder) struct decoder *decoder = decoder_new();

    for (const struct record *record = records; count--; record++)
        note_outcome(reader, path, record,
                     decoder_add(decoder, record, is_wanted(reader->query, record)));

    struct profile *profile = decoder_profile(decoder);

    if (!profile->sample_types.len || !selection_admit(&reader->selection, profile))
        return NULL;
    levels_prune(profile);
    probes_label_by_leaf(profile, false);
    TRY(reader->take_segment(reader->context, profile));
    reader->has_intervals = true;
    return NULL;
}

static struct error *read_segment(struct reader *reader, const struct source_file *file)
{
    struct segment_name name = segment_file_name(&file->segment);
    AUTO_FREE char *path = xasprintf("%s/%s", file->folder, name.text);
    const struct store_snapshot *snapshot = reader->query->snapshot;
    AUTO_FD int fd =
        snapshot ? store_snapshot_reopen(snapshot, file->index) : file_open_regular(AT_FDCWD, path);
    AUTO_BYTES struct bytes content = {0};
    struct record_scan scan = {0};

    if (fd < 0) {
        if (errno != ENOENT)
            refuse(reader, error_errno(errno, "cannot read %s", path));
        return NULL;
    }

    bool is_growing = segment_is_open(fd);
    AUTO_ERROR struct error *unread = fd_read_all(fd, SEGMENT_MAX_BYTES, &content);

    if (unread)
        notice(reader->notices, NOTICE_WARNING, "%s: %s", path, unread->message);
    else if (!content.len && !is_growing && !segment_is_open(fd))
        notice(reader->notices, NOTICE_WARNING, "%s: empty; what it held is lost", path);
    record_scan(&content, &scan);
    report(reader, path, &scan, is_growing || segment_is_open(fd));

    while (scan.intervals.len &&
           !is_wanted(reader->query, &scan.intervals.items[scan.intervals.len - 1]))
        scan.intervals.len--;

    reader->folder = file->folder;

    struct error *error =
        reader->read_records(reader, path, scan.intervals.items, scan.intervals.len);

    VEC_FREE(&scan.intervals);
    return error;
}

static bool may_overlap(const struct store_query *query, const struct source_file *file)
{
    return overlaps(query, file->segment.from_unix_s * SECOND_NS,
                    file->segment.to_unix_s * SECOND_NS);
}

/* Any interval tells the types of its segment. The last is wanted, and smaller than the first. */
static struct error *offer_types(struct reader *reader, const char *path,
                                 const struct record *records, size_t count)
{
    (void)path;
    while (count--) {
        AUTO(release_decoder) struct decoder *decoder = decoder_new();
        AUTO_ERROR struct error *damage = decoder_add_types(decoder, &records[count]);

        if (!damage) {
            reader->is_chosen = !selection_offer(reader->context, decoder_profile(decoder));
            break;
        }
    }
    return NULL;
}

/* What is wrong with a segment is told when it is read for its samples. */
static struct error *choose_types(struct reader *reader)
{
    const struct notice_sink silence = {0};
    AUTO(reader_free)
    struct reader scout = {
        .query = reader->query,
        .notices = &silence,
        .read_records = offer_types,
        .context = &reader->selection,
    };

    reader->selection.wanted = reader->query->sample_type;
    for (size_t i = reader->files.len; !scout.is_chosen && i-- > 0;) {
        if (may_overlap(reader->query, &reader->files.items[i]))
            TRY(read_segment(&scout, &reader->files.items[i]));
    }
    return selection_check(&reader->selection);
}

static struct error *read_range(struct reader *reader, const char *const *folders, size_t count)
{
    TRY(reader_open(reader, folders, count));
    TRY(choose_types(reader));
    VEC_FOR_EACH(file, &reader->files) {
        if (may_overlap(reader->query, file))
            TRY(read_segment(reader, file));
    }
    selection_warn(&reader->selection, reader->notices);
    if (reader->refusal && !reader->has_intervals)
        return TAKE(reader->refusal);
    refuse(reader, NULL);
    return NULL;
}

struct error *store_visit_segments(const char *folder, const struct store_query *query,
                                   const struct notice_sink *notices,
                                   struct error *(*take)(void *context, struct profile *segment),
                                   void *context)
{
    AUTO(reader_free)
    struct reader reader = {
        .query = query,
        .notices = notices,
        .read_records = read_samples,
        .take_segment = take,
        .context = context,
    };

    return read_range(&reader, &folder, 1);
}

struct error *store_visit_costs(const char *folder, const struct store_query *query,
                                const struct notice_sink *notices,
                                void (*take)(void *context, const struct interval_costs *interval),
                                void *context)
{
    AUTO(reader_free)
    struct reader reader = {
        .query = query,
        .notices = notices,
        .read_records = read_costs,
        .take_costs = take,
        .context = context,
    };

    return read_range(&reader, &folder, 1);
}

static struct error *hand_over_types(struct reader *reader, const char *path,
                                     const struct record *records, size_t count)
{
    (void)path;
    while (count--) {
        AUTO(release_decoder) struct decoder *decoder = decoder_new();
        AUTO_ERROR struct error *damage = decoder_add_types(decoder, &records[count]);

        if (!damage)
            return reader->take_segment(reader->context, decoder_profile(decoder));
    }
    return NULL;
}

struct error *store_visit_types(const char *folder, const struct store_query *query,
                                struct error *(*take)(void *context, struct profile *types),
                                void *context)
{
    const struct notice_sink silence = {0};
    AUTO(reader_free)
    struct reader reader = {
        .query = query,
        .notices = &silence,
        .read_records = hand_over_types,
        .take_segment = take,
        .context = context,
    };

    TRY(reader_open(&reader, &folder, 1));
    VEC_FOR_EACH(file, &reader.files) {
        if (may_overlap(query, file))
            TRY(read_segment(&reader, file));
    }
    return NULL;
}

/* A later reading of the levels replaces only those of its own store. */
struct stores_sum {
    const struct reader *reader;
    const char *const *folders;
    struct profile_merger *all;
    VEC(struct profile_merger *) of_folders; /* NULL until a folder has a segment with levels */
};

static void stores_sum_free(struct stores_sum *sum)
{
    profile_merger_free(sum->all);
    VEC_FOR_EACH(merger, &sum->of_folders)
        profile_merger_free(*merger);
    VEC_FREE(&sum->of_folders);
}

static struct error *merge(void *context, struct profile *segment)
{
    struct stores_sum *sum = context;
    size_t index = 0;

    if (sum->of_folders.len == 1 || !profile_has_levels(segment))
        return profile_merger_add(sum->all, segment);
    while (sum->folders[index] != sum->reader->folder)
        index++;
    if (!sum->of_folders.items[index])
        sum->of_folders.items[index] = profile_merger_new(sum->reader->query->filter);
    return profile_merger_add(sum->of_folders.items[index], segment);
}

struct error *store_query_all(const char *const *folders, size_t count,
                              const struct store_query *query, const struct notice_sink *notices,
                              struct profile **out)
{
    AUTO(stores_sum_free)
    struct stores_sum sum = {.folders = folders, .all = profile_merger_new(query->filter)};
    AUTO(reader_free)
    struct reader reader = {
        .query = query,
        .notices = notices,
        .read_records = read_samples,
        .take_segment = merge,
        .context = &sum,
    };

    sum.reader = &reader;
    while (sum.of_folders.len < count)
        VEC_PUSH(&sum.of_folders, NULL);
    TRY(read_range(&reader, folders, count));
    for (size_t i = 0; i < count; i++) {
        if (!sum.of_folders.items[i])
            continue;

        AUTO_PROFILE struct profile *part = profile_merger_take(sum.of_folders.items[i]);

        if (profile_is_level(part, profile_default_index(part)) && !levels_are_read(part))
            notice(notices, NOTICE_WARNING,
                   "the store %s has no reading of the memory in use in that range", folders[i]);
        TRY(profile_merger_add_beside(sum.all, part));
    }
    *out = profile_merger_take(sum.all);
    if (!(*out)->time_ns && !(*out)->duration_ns)
        (*out)->time_ns = MAX(query->from_unix_ns, 0);
    return NULL;
}

struct error *store_query(const char *folder, const struct store_query *query,
                          const struct notice_sink *notices, struct profile **out)
{
    return store_query_all(&folder, 1, query, notices, out);
}

static struct error *find_end(struct reader *reader, const char *path, const struct record *records,
                              size_t count)
{
    int64_t *end_ns = reader->context;

    (void)path;
    for (size_t i = 0; i < count; i++)
        *end_ns = MAX(*end_ns, profile_value_add(records[i].time_ns, records[i].duration_ns));
    return NULL;
}

struct error *store_read_span(const char *folder, struct store_span *out)
{
    const struct store_query all = {.from_unix_ns = INT64_MIN, .to_unix_ns = INT64_MAX};
    const struct notice_sink silence = {0};
    AUTO(reader_free)
    struct reader reader = {
        .query = &all,
        .notices = &silence,
        .read_records = find_end,
        .context = &out->to_unix_ns,
    };

    *out = (struct store_span){0};
    TRY(reader_open(&reader, &folder, 1));
    /* A name tells only the latest time that its segment could hold. */
    for (size_t i = reader.files.len; i-- > 0;) {
        const struct segment_file *file = &reader.files.items[i].segment;

        if (i + 1 == reader.files.len || file->from_unix_s * SECOND_NS < out->from_unix_ns)
            out->from_unix_ns = file->from_unix_s * SECOND_NS;
        if (file->to_unix_s * SECOND_NS > out->to_unix_ns)
            TRY(read_segment(&reader, &reader.files.items[i]));
        if (!out->newest_unix_ns)
            out->newest_unix_ns = out->to_unix_ns;
    }
    out->to_unix_ns = MAX(out->to_unix_ns, out->from_unix_ns);
    out->newest_unix_ns = MAX(out->newest_unix_ns, out->from_unix_ns);
    return NULL;
}
