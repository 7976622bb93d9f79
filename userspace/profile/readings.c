/* A later file replaces an earlier one's levels in three cases:
 *
 *   It is the next of a series, and starts where the other ends. It then replaces all of them,
 *   since a process that it lacks has gone.
 *
 *   It has the same process, by host and labels. If a PID was used again, its earlier process has
 *   gone, and holds nothing either.
 *
 *   Both are snapshots as Go writes them, which name no process but count allocations from its
 *   start. Those counts never fall, so the later file of a process has at least as many at every
 *   stack. Two processes are sampled by separate chance, and do not. Here the allocations are
 *   replaced too. */
#include "profile/readings.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/boot_id.h"
#include "base/hash.h"
#include "base/text.h"
#include "profile/levels.h"
#include "profile/values.h"

#define HOST_COMMENT "heap of host "

struct reading {
    const char *name;
    struct profile *profile;
    const char *host; /* NULL where it is not known */
    uint64_t *process_of_sample;
    struct intern processes;
    bool is_snapshot;
    struct intern sites;
    VEC(int64_t) allocations; /* by site */
};

char *readings_host_comment(void)
{
    AUTO_FREE char *boot_id = boot_id_read();
    struct stat pids;

    if (!*boot_id || stat("/proc/self/ns/pid", &pids))
        return NULL;
    return xasprintf(HOST_COMMENT "%016" PRIx64,
                     hash_combine(hash_bytes(boot_id, strlen(boot_id)), pids.st_ino));
}

static const char *find_host(const struct profile *profile)
{
    const char *host = NULL;

    VEC_FOR_EACH(comment, &profile->comments) {
        if (!text_starts_with(profile_string(profile, *comment), HOST_COMMENT))
            continue;
        if (host)
            return NULL;
        host = profile_string(profile, *comment);
    }
    return host;
}

static uint64_t hash_label(uint64_t hash, const struct profile *profile, uint32_t labels,
                           const char *key)
{
    const struct profile_label *label = profile_find_label(profile, labels, key);
    const char *text = profile_string(profile, label ? label->text : 0);

    hash = hash_combine(hash, hash_bytes(text, strlen(text)));
    return hash_combine(hash, label ? (uint64_t)label->number : 0);
}

/* 0 for a sample that names no process. */
static uint64_t process_of(const struct profile *profile, uint32_t labels, bool has_container)
{
    if (!profile_find_label(profile, labels, "pid"))
        return 0;

    uint64_t hash = hash_label(hash_label(0, profile, labels, "node"), profile, labels, "pid");

    if (has_container && profile_find_label(profile, labels, "container_id"))
        hash = hash_label(hash, profile, labels, "container_id");
    return hash | 1;
}

/* A sample whose stack was lost names no container, and must still be found. */
static void find_processes(const struct profile *profile, struct intern *out)
{
    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        for (int has_container = 0; has_container < 2; has_container++) {
            uint64_t process =
                process_of(profile, profile_sample(profile, i).labels, has_container);

            if (process)
                intern_add(out, &process, sizeof(process));
        }
    }
}

static void find_sites(struct reading *reading, size_t allocations)
{
    const struct profile *profile = reading->profile;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        struct profile_sample sample = profile_sample(profile, i);
        struct profile_stack stack = profile_stack(profile, sample.stack);
        uint64_t hash = hash_label(0, profile, sample.labels, "bytes");
        int64_t count = profile_values(profile, i)[allocations];

        if (!count)
            continue;
        for (size_t at = 0; at < stack.len; at++)
            hash = hash_combine(hash, profile->locations.items[stack.locations[at]].address);

        uint32_t site = intern_add(&reading->sites, &hash, sizeof(hash));

        if (site == reading->allocations.len)
            VEC_PUSH(&reading->allocations, 0);
        reading->allocations.items[site] =
            profile_value_add(reading->allocations.items[site], count);
    }
}

static struct reading survey(const struct named_profile *file)
{
    struct profile *profile = file->profile;
    struct reading reading = {file->name, profile, find_host(profile),
                              .process_of_sample =
                                  xcalloc(profile_sample_count(profile) + 1, sizeof(uint64_t))};
    size_t allocations;
    AUTO_ERROR struct error *missing =
        profile_value_index(profile, TYPE_ALLOC_OBJECTS, &allocations);

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        reading.process_of_sample[i] = process_of(profile, profile_sample(profile, i).labels, true);
    find_processes(profile, &reading.processes);
    reading.is_snapshot = !missing && !profile->duration_ns && !intern_count(&reading.processes);
    if (reading.is_snapshot)
        find_sites(&reading, allocations);
    return reading;
}

static bool counts_on_from(const struct reading *later, const struct reading *earlier)
{
    if (!later->is_snapshot || !earlier->is_snapshot || !earlier->allocations.len)
        return false;
    for (uint32_t site = 0, found; site < earlier->allocations.len; site++) {
        struct span key = intern_get(&earlier->sites, site);

        if (!intern_find(&later->sites, key.data, key.len, &found) ||
            later->allocations.items[found] < earlier->allocations.items[site])
            return false;
    }
    return true;
}

static bool is_one_cut(int64_t a_ns, int64_t b_ns)
{
    return fabs((double)a_ns - (double)b_ns) <= READINGS_CUT_SLACK_NS;
}

static int64_t end_of(const struct profile *profile)
{
    return profile_value_add(profile->time_ns, profile->duration_ns);
}

static bool follows(const struct profile *later, const struct profile *earlier)
{
    return earlier->duration_ns && later->duration_ns &&
           is_one_cut(later->time_ns, end_of(earlier));
}

static bool are_other_hosts(const char *a, const char *b)
{
    return a && b && strcmp(a, b) != 0;
}

bool readings_are_bridged(const struct profile *earlier, const struct profile *later)
{
    AUTO(intern_free) struct intern processes = {0};

    /* A gap makes the duration too short, and a sum of several hosts makes it too long. */
    if (!levels_are_read(earlier) || !levels_are_read(later) || !later->duration_ns ||
        !is_one_cut(later->time_ns, levels_time_ns(earlier)) ||
        !is_one_cut(end_of(later), levels_time_ns(later)) ||
        heap_rate(earlier) != heap_rate(later) ||
        are_other_hosts(find_host(earlier), find_host(later)))
        return false;
    find_processes(earlier, &processes);
    for (uint32_t i = 0, found; i < profile_sample_count(later); i++) {
        uint64_t process = process_of(later, profile_sample(later, i).labels, true);

        if (intern_find(&processes, &process, sizeof(process), &found))
            return true;
    }
    return false;
}

/* Returns whether the sample held anything. */
static bool clear_sample(struct profile *profile, uint32_t sample, bool clears_sums)
{
    int64_t *values = profile->values.items + (size_t)sample * profile->sample_types.len;
    bool has_changed = false;

    for (size_t type = 0; type < profile->sample_types.len; type++) {
        if (clears_sums || profile_is_level(profile, type)) {
            has_changed |= values[type] != 0;
            values[type] = 0;
        }
    }
    return has_changed;
}

/* Returns whether anything was taken from `readings[0]`. The others are later, oldest first. */
static bool yield_to_later(const struct reading *readings, size_t count)
{
    const struct reading *earlier = readings;
    const struct profile *series_end = earlier->profile;
    bool has_changed = false;

    for (const struct reading *later = readings + 1; later < readings + count; later++) {
        if (are_other_hosts(earlier->host, later->host))
            continue;

        bool is_of_series = follows(later->profile, series_end);
        bool is_later_snapshot = counts_on_from(later, earlier);

        series_end = is_of_series ? later->profile : series_end;
        if (!levels_are_read(later->profile))
            continue;
        for (uint32_t i = 0, found; i < profile_sample_count(earlier->profile); i++) {
            if (is_of_series || is_later_snapshot ||
                intern_find(&later->processes, &earlier->process_of_sample[i], sizeof(uint64_t),
                            &found))
                has_changed |= clear_sample(earlier->profile, i, is_later_snapshot);
        }
        if (is_later_snapshot || is_of_series)
            break;
    }
    return has_changed;
}

static int earlier_first(const void *left, const void *right)
{
    const struct reading *a = left, *b = right;

    return COMPARE(levels_time_ns(a->profile), levels_time_ns(b->profile))
               ?: strcmp(a->name, b->name);
}

void readings_keep_last(const struct named_profile *files, size_t count,
                        const struct notice_sink *notices)
{
    AUTO_VEC VEC(struct reading) readings = {0};
    const char *example = NULL;
    size_t replaced = 0;

    for (const struct named_profile *file = files; file < files + count; file++) {
        if (profile_has_levels(file->profile) && levels_time_ns(file->profile))
            VEC_PUSH(&readings, survey(file));
    }
    VEC_SORT(&readings, earlier_first);
    for (size_t i = 0; i < readings.len; i++) {
        struct reading *reading = &readings.items[i];

        if (yield_to_later(reading, readings.len - i)) {
            levels_prune(reading->profile);
            example = example ?: reading->name;
            replaced++;
        }
        free(reading->process_of_sample);
        intern_free(&reading->processes);
        intern_free(&reading->sites);
        VEC_FREE(&reading->allocations);
    }
    if (replaced)
        notice(notices, NOTICE_WARNING,
               "memory in use does not add up over time, so each process counts with its last "
               "reading: later files replace what %s%s held. To see what grew, use diff",
               example, replaced > 1 ? " and others" : "");
}
