#include "report/unnamed.h"

#include <string.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/values.h"

#define NO_PLACE UINT32_MAX
#define JIT_PLACE (UINT32_MAX - 1) /* which runtime's depends on the sample */

/* The last stands for all others. */
static const struct {
    const char *name;
    const char *marks[3]; /* how the names of its files and processes start */
    const char *fix;
} runtimes[] = {
    {"Node",
     {"node", "libnode"},
     "start node with --perf-basic-prof if `doctor` calls it unsupported"},
    {"the JVM",
     {"java", "libjvm"},
     "run `jcmd PID Compiler.perfmap` if `doctor` calls it unsupported"},
    {".NET",
     {"dotnet", "libcoreclr"},
     "start it with DOTNET_PerfMapEnabled=1 if `doctor` calls it unsupported"},
    {"Erlang", {"beam"}, "start erl with +JPperf true if `doctor` calls it unsupported"},
    {"a JIT compiler", {NULL}, "have it write /tmp/perf-PID.map or a jitdump file"},
};

#define OTHER_RUNTIME ((uint32_t)ARRAY_LEN(runtimes) - 1)

static uint32_t runtime_called(const char *path)
{

    for (uint32_t i = 0; i < OTHER_RUNTIME; i++) {
        for (const char *const *mark = runtimes[i].marks; *mark; mark++) {
            if (text_starts_with(basename(path), *mark))
                return i;
        }
    }
    return OTHER_RUNTIME;
}

static uint32_t runtime_of(const struct profile *profile, struct profile_sample sample)
{
    const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");
    struct profile_stack stack = profile_stack(profile, sample.stack);
    uint32_t runtime = comm ? runtime_called(profile_string(profile, comm->text)) : OTHER_RUNTIME;

    for (size_t i = 0; i < stack.len && runtime == OTHER_RUNTIME; i++) {
        uint32_t mapping = profile->locations.items[stack.locations[i]].mapping;

        runtime = runtime_called(profile_string(profile, profile->mappings.items[mapping].path));
    }
    return runtime;
}

/* The runtimes take the first places, in their table's order. */
static void find_places(const struct profile *profile, uint32_t *places, struct unnamed_report *out)
{
    AUTO(intern_free) struct intern files = {0};

    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++)
        VEC_PUSH(&out->places,
                 {.name = runtimes[i].name, .build_id = "", .jit_fix = runtimes[i].fix});
    for (uint32_t index = 0; index < profile->locations.len; index++) {
        const struct profile_location *location = &profile->locations.items[index];
        const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
        const char *path = profile_string(profile, mapping->path);
        const uint32_t key[] = {mapping->path, mapping->build_id};

        places[index] = NO_PLACE;
        if (!frames_is_unnamed(profile, index))
            continue;
        if (location->kind == FRAME_JIT)
            places[index] = JIT_PLACE;
        if (location->kind != FRAME_NATIVE || !*path || *path == '[')
            continue;
        places[index] = (uint32_t)ARRAY_LEN(runtimes) + intern_add(&files, key, sizeof(key));
        if (places[index] == out->places.len)
            VEC_PUSH(&out->places,
                     {.name = path, .build_id = profile_string(profile, mapping->build_id)});
    }
}

static void count_samples(const struct profile *profile, const uint32_t *places,
                          struct unnamed_report *out)
{
    AUTO_FREE uint32_t *last_samples = xcalloc(out->places.len, sizeof(*last_samples));
    size_t shown = profile_default_index(profile);

    for (uint32_t index = 0; index < profile_sample_count(profile); index++) {
        struct profile_sample sample = profile_sample(profile, index);
        struct profile_stack stack = profile_stack(profile, sample.stack);
        int64_t value = profile_values(profile, index)[shown];
        uint32_t runtime = NO_PLACE;

        out->sum = profile_value_add(out->sum, value);
        for (size_t i = 0; i < stack.len; i++) {
            uint32_t place = places[stack.locations[i]];

            if (place == JIT_PLACE)
                place = runtime = runtime == NO_PLACE ? runtime_of(profile, sample) : runtime;
            if (place == NO_PLACE || last_samples[place] == index + 1)
                continue;

            struct unnamed_share *share = &out->places.items[place].share;

            last_samples[place] = index + 1;
            share->total = profile_value_add(share->total, value);
            share->self = profile_value_add(share->self, i ? 0 : value);
        }
    }
}

static int compare_hottest_first(const void *left, const void *right)
{
    const struct unnamed_place *a = left, *b = right;

    if (a->share.self != b->share.self)
        return COMPARE(b->share.self, a->share.self);
    if (a->share.total != b->share.total)
        return COMPARE(b->share.total, a->share.total);
    return strcmp(a->name, b->name);
}

void unnamed_survey(const struct profile *profile, struct unnamed_report *out)
{
    AUTO_FREE uint32_t *places = xcalloc(profile->locations.len, sizeof(*places));
    size_t kept = 0;

    find_places(profile, places, out);
    count_samples(profile, places, out);
    VEC_FOR_EACH(place, &out->places) {
        if (place->share.total)
            out->places.items[kept++] = *place;
    }
    out->places.len = kept;
    VEC_SORT(&out->places, compare_hottest_first);
}

static bool is_system_path(const char *path)
{
    return (text_starts_with(path, "/usr/") && !text_starts_with(path, "/usr/local/")) ||
           text_starts_with(path, "/lib/") || text_starts_with(path, "/lib64/") ||
           text_starts_with(path, "/bin/") || text_starts_with(path, "/sbin/");
}

const char *unnamed_package_advice(const char *os_release, const char *path)
{
    static const struct {
        const char *family;
        const char *advice;
    } families[] = {
        {"debian", "install PACKAGE-dbgsym or PACKAGE-dbg; to find PACKAGE: dpkg -S"},
        {"fedora", "run `dnf debuginfo-install PACKAGE`; to find PACKAGE: rpm -qf"},
        {"suse", "install PACKAGE-debuginfo; to find PACKAGE: rpm -qf"},
        {"alpine", "install PACKAGE-dbg; to find PACKAGE: apk info -W"},
        {"arch", "install PACKAGE-debug; to find PACKAGE: pacman -Qo"},
    };
    AUTO_FREE char *lines = xstrdup(os_release);

    if (!is_system_path(path))
        return NULL;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (!text_starts_with(line, "ID=") && !text_starts_with(line, "ID_LIKE="))
            continue;
        for (size_t i = 0; i < ARRAY_LEN(families); i++) {
            if (strstr(line, families[i].family))
                return families[i].advice;
        }
    }
    return NULL;
}
