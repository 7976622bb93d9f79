#include "agent/push/push_request.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "agent/push/push_labels.h"
#include "base/clock.h"
#include "base/cursor.h"
#include "format/formats.h"
#include "format/otlp/otlp.h"
#include "format/pprof/pprof_reader.h"
#include "io/gzip.h"
#include "io/unpack.h"
#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/values.h"

#define MAX_SPREAD_NS ((int64_t)NS_PER_SECOND)

struct cutter {
    const struct profile *from;
    enum push_protocol protocol;
    int64_t spread_ns;
    size_t parts_sent;
    struct pairs *labels; /* by label set; empty for one that no sample has */
    char **series;        /* by label set; equal for samples that may share a request */
    struct push_requests *out;
};

/* Pyroscope refuses a '-' in a sample type, and splits the names of profile types at ':'. */
static void make_type_name_plain(struct profile *profile, uint32_t *string)
{
    AUTO_FREE char *name = xstrdup(profile_string(profile, *string));

    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at))
            *at = '_';
    }
    *string = profile_add_string(profile, name);
}

/* Left to itself, Pyroscope cuts the leaf end off a long stack, and charges the wrong function. */
static struct profile *copy_samples(const struct cutter *cutter, const uint32_t *samples,
                                    size_t count)
{
    struct profile *copy = profile_select(
        cutter->from, &(struct profile_selection){samples, count, cutter->labels, PUSH_MAX_FRAMES});

    VEC_FOR_EACH(type, &copy->sample_types)
        make_type_name_plain(copy, &type->type);
    make_type_name_plain(copy, &copy->default_sample_type);
    make_type_name_plain(copy, &copy->period_type.type);
    VEC_FREE(&copy->comments);
    VEC_FREE(&copy->moments);
    return copy;
}

/* A gzip stream ends with the length of what it holds. */
static size_t plain_bytes(const struct bytes *packed)
{
    struct cursor cursor = cursor_over(bytes_span(packed));

    cursor_seek(&cursor, packed->len - sizeof(uint32_t));
    return cursor_u32(&cursor);
}

/* A queue holds many of these, so they keep no spare room. */
static void trim(struct bytes *bytes)
{
    bytes->items = xreallocarray(bytes->items, bytes->len, 1);
    bytes->capacity = bytes->len;
}

static struct error *write_otlp(const struct profile *profile, size_t part, struct bytes *out)
{
    AUTO_BYTES struct bytes plain = {0};
    AUTO_OUTPUT_FILE struct output_file *plain_file = output_file_in_memory(&plain);
    AUTO_OUTPUT_FILE struct output_file *file = output_file_in_memory(out);
    struct gzip_writer *gzip = NULL;

    otlp_write_part(profile, &(struct format_options){.is_of_this_host = true}, part, plain_file);
    TRY(gzip_open(file, &gzip));
    gzip_write(gzip, bytes_span(&plain));
    gzip_close(gzip);
    trim(out);
    return NULL;
}

struct error *push_request_write_otlp(const struct push_request *request, struct bytes *out)
{
    if (request->otlp.len && !request->parts_sent) {
        VEC_APPEND(out, request->otlp.items, request->otlp.len);
        return NULL;
    }

    AUTO_PROFILE struct profile *unpacked = request->profile ? NULL : profile_new();

    if (unpacked)
        TRY(push_request_unpack(request, unpacked));
    return write_otlp(unpacked ?: request->profile, request->parts_sent, out);
}

struct error *push_request_pack(struct push_request *request)
{
    TRY(format_write_bytes(format_by_name("pprof"), request->profile, NULL, &request->pprof));
    trim(&request->pprof);
    VEC_APPEND(&request->taken, request->profile->taken.items, request->profile->taken.len);
    profile_free(TAKE(request->profile));
    VEC_FREE(&request->otlp);
    return NULL;
}

struct error *push_request_unpack(const struct push_request *request, struct profile *profile)
{
    AUTO_BYTES struct bytes plain = {0};

    VEC_APPEND(&plain, request->pprof.items, request->pprof.len);
    TRY(unpack_in_place(&plain));
    TRY(pprof_read(bytes_span(&plain), profile));
    for (uint32_t i = 0; i < request->taken.len && i < profile_sample_count(profile); i++)
        profile_add_taken(profile, i, request->taken.items[i]);
    return NULL;
}

/* Of profiles with the same labels and the same millisecond, Pyroscope's first storage shows only
 * one. So each request of a series starts a little later than the one before. */
struct delay {
    int64_t from_ns;
    int64_t to_ns;
};

/* Pyroscope adds up the levels of one millisecond, and averages those of different times. So the
 * requests of one reading keep its time, and a label tells them apart: 1, 2 and so on, and 2.1 and
 * 2.2 once the second is halved. */
static void label_part(const struct cutter *cutter, const uint32_t *samples, size_t count,
                       const char *name)
{
    for (size_t i = 0; i < count; i++) {
        pairs_set(&cutter->labels[profile_sample(cutter->from, samples[i]).labels], PUSH_PART_LABEL,
                  name);
    }
}

/* Makes no request of several samples that are too large together. */
static struct error *try_request(const struct cutter *cutter, const uint32_t *samples, size_t count,
                                 struct delay delay, bool *fits)
{
    struct profile *profile = copy_samples(cutter, samples, count);
    uint32_t labels = profile_sample(cutter->from, samples[0]).labels;
    bool is_otlp = cutter->protocol == PUSH_OTLP;
    struct push_request *request = xcalloc(1, sizeof(*request));

    profile->time_ns += delay.from_ns;
    profile->duration_ns -= delay.from_ns;
    *request = (struct push_request){
        .protocol = cutter->protocol,
        .service = xstrdup(pairs_get(&cutter->labels[labels], PUSH_SERVICE_LABEL)),
        .measure = xstrdup(profile_string(profile, profile->default_sample_type)),
        .spread_ns = delay.to_ns - delay.from_ns,
        .part_count = is_otlp ? otlp_part_count(profile) : 1,
        .parts_sent = cutter->parts_sent,
        .samples = profile_samples_taken(profile),
        .profile = profile,
    };

    struct error *failure =
        is_otlp ? write_otlp(profile, 0, &request->otlp) : push_request_pack(request);

    if (!failure)
        request->plain_bytes = plain_bytes(is_otlp ? &request->otlp : &request->pprof);
    *fits = !failure && (count == 1 || request->plain_bytes <= PUSH_MAX_PLAIN_BYTES);
    if (*fits)
        TAILQ_INSERT_TAIL(cutter->out, request, link);
    else
        push_request_free(request);
    return failure;
}

static struct error *cut_series(const struct cutter *cutter, const uint32_t *samples, size_t count,
                                size_t max_stacks)
{
    const char *whole_name =
        pairs_get(&cutter->labels[profile_sample(cutter->from, *samples).labels], PUSH_PART_LABEL);
    AUTO_FREE char *prefix = whole_name ? xasprintf("%s.", whole_name) : xstrdup("");

    for (size_t done = 0, part = 1; done < count;) {
        size_t taken = MIN(count - done, max_stacks);
        struct delay delay = {cutter->spread_ns * (int64_t)done / (int64_t)count,
                              cutter->spread_ns * (int64_t)(done + taken) / (int64_t)count};
        bool fits = false;

        if (taken < count && levels_are_read(cutter->from)) {
            AUTO_FREE char *name = xasprintf("%s%zu", prefix, part);

            label_part(cutter, samples + done, taken, name);
        }
        TRY(try_request(cutter, samples + done, taken, delay, &fits));
        part += fits;
        if (fits)
            done += taken;
        else
            max_stacks = (taken + 1) / 2;
    }
    return NULL;
}

static const char *series_of(const struct cutter *cutter, uint32_t sample)
{
    return cutter->series[profile_sample(cutter->from, sample).labels];
}

static int compare_samples(const void *left, const void *right, void *cutter)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

    return strcmp(series_of(cutter, a), series_of(cutter, b)) ?: COMPARE(a, b);
}

static struct error *cut(struct cutter cutter, size_t max_stacks)
{
    const struct profile *profile = cutter.from;
    uint32_t count = profile_sample_count(profile), set_count = intern_count(&profile->label_sets);
    AUTO_FREE struct pairs *labels = cutter.labels = xcalloc(set_count, sizeof(*labels));
    AUTO_FREE char **series = cutter.series = (char **)xcalloc(set_count, sizeof(*series));
    AUTO_FREE uint32_t *samples = xcalloc(count, sizeof(*samples));
    struct error *failure = NULL;

    for (uint32_t i = 0; i < count; i++) {
        uint32_t set = profile_sample(profile, i).labels;

        if (!series[set]) {
            push_labels_choose(profile, set, cutter.protocol, &labels[set]);
            series[set] = push_labels_series(&labels[set], cutter.protocol);
        }
        samples[i] = i;
    }
    qsort_r(samples, count, sizeof(*samples), compare_samples, &cutter);
    for (uint32_t start = 0, end = 0; start < count && !failure; start = end) {
        while (end < count &&
               !strcmp(series_of(&cutter, samples[end]), series_of(&cutter, samples[start])))
            end++;
        failure = cut_series(&cutter, samples + start, end - start, max_stacks);
    }
    for (uint32_t set = 0; set < set_count; set++) {
        pairs_free(&labels[set]);
        free(series[set]);
    }
    return failure;
}

struct error *push_requests_cut(const struct profile *profile, enum push_protocol protocol,
                                struct push_requests *out)
{
    int64_t spread_ns = levels_are_read(profile) ? 0 : MIN(profile->duration_ns, MAX_SPREAD_NS);

    return cut((struct cutter){profile, protocol, spread_ns, .out = out}, PUSH_MAX_STACKS);
}

struct error *push_request_halve(const struct push_request *request, struct push_requests *out)
{
    AUTO_PROFILE struct profile *unpacked = request->profile ? NULL : profile_new();
    const struct profile *profile = request->profile ?: unpacked;

    if (!request->profile)
        TRY(push_request_unpack(request, unpacked));
    if (profile_sample_count(profile) < 2)
        return error_new("a single stack is too large");
    return cut((struct cutter){profile, request->protocol, request->spread_ns, request->parts_sent,
                               .out = out},
               (profile_sample_count(profile) + 1) / 2);
}

size_t push_request_memory_bytes(const struct push_request *request)
{
    return sizeof(*request) + (request->profile ? profile_memory_bytes(request->profile) : 0) +
           request->otlp.len + request->pprof.len + request->taken.capacity * sizeof(int64_t) +
           strlen(request->service) + strlen(request->measure) + 2;
}

void push_request_free(struct push_request *request)
{
    free(request->service);
    free(request->measure);
    profile_free(request->profile);
    VEC_FREE(&request->otlp);
    VEC_FREE(&request->pprof);
    VEC_FREE(&request->taken);
    free(request);
}

void push_requests_free(struct push_requests *requests)
{
    for (struct push_request *request = TAILQ_FIRST(requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        push_request_free(request);
    }
    TAILQ_INIT(requests);
}
