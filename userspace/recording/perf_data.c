#include "recording/perf_data.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"
#include "process/recording.h"
#include "recording/binaries.h"
#include "recording/event_types.h"
#include "recording/jit_files.h"
#include "recording/kernel.h"
#include "recording/player.h"
#include "recording/spool.h"
#include "session/session.h"

#define TIMELINE_MAX_SAMPLES 4000000

struct reading {
    const struct perf_data_input *input;
    int fd;
    struct perf_file file;
    struct survey survey;
    struct recording_origin origin;
    struct event_types types;
    struct binaries *binaries;
    struct recorded_kernel *kernel;
    struct jit_files jit_files;
    struct recording recording;
    struct player *player;
    struct session_config config;
    struct event_base *loop;
    struct session *session;
    struct profile *profile;
};

bool perf_data_recognizes(struct span head)
{
    return head.len >= PERF_DATA_MAGIC_BYTES &&
           (!memcmp(head.data, "PERFILE2", PERF_DATA_MAGIC_BYTES) ||
            !memcmp(head.data, "2ELIFREP", PERF_DATA_MAGIC_BYTES));
}

static void reading_free(struct reading *reading)
{
    session_free(reading->session);
    loop_release(&reading->loop);
    profile_release(&reading->profile);
    player_free(reading->player);
    recorded_kernel_free(reading->kernel);
    binaries_free(reading->binaries);
    event_types_free(&reading->types);
    survey_free(&reading->survey);
    perf_file_close(&reading->file);
    fd_close(&reading->fd);
}

static int open_file(void *context, const struct code_region *region)
{
    struct reading *reading = context;

    if (region->inode.number)
        return binaries_open(reading->binaries, region);
    /* A 32-bit process has a vdso of its own. */
    if (region->start <= UINT32_MAX)
        return -1;
    return binaries_open_vdso(reading->binaries, reading->kernel);
}

static int open_perf_map(void *context, uint32_t pid, uint64_t born_ns)
{
    return jit_files_open_perf_map(&((struct reading *)context)->jit_files, pid, born_ns);
}

static int open_jitdump(void *context, const struct code_region *region)
{
    return jit_files_open_jitdump(&((struct reading *)context)->jit_files, region);
}

static const char *kernel_stand_in(void *context, uint64_t address)
{
    return recorded_kernel_stand_in(((struct reading *)context)->kernel, address);
}

static uint64_t now_ns(void *context)
{
    return player_now_ns(((struct reading *)context)->player);
}

static void on_profile(void *context, struct profile *profile)
{
    ((struct reading *)context)->profile = profile;
}

static bool is_foreign(const struct perf_file *file)
{
    struct utsname host;

    return file->architecture && !uname(&host) && strcmp(file->architecture, host.machine) != 0;
}

static bool has_monotonic_clock(const struct reading *reading)
{
    const struct perf_event_attr *attr = &reading->file.events.items[0]->attr;

    return attr->use_clockid && attr->clockid == CLOCK_MONOTONIC && !reading->survey.lacks_time;
}

static struct error *prepare(struct reading *reading)
{
    const struct perf_data_input *input = reading->input;
    const struct survey *survey = &reading->survey;

    reading->config = (struct session_config){
        .capture = {.unwind = UNWIND_FRAME_POINTERS,
                    /* Their frames are in memory that no recording holds. */
                    .ignored_runtimes = UINT32_MAX,
                    .has_timeline = input->needs_timeline && !survey->lacks_time &&
                                    survey->sample_count <= TIMELINE_MAX_SAMPLES},
        .backend = &player_backend,
        .measures = &reading->types.measures,
        .notices = *input->notices,
        .on_profile = on_profile,
        .context = reading,
    };
    if (input->debug)
        reading->config.debug = *input->debug;
    reading->recording = (struct recording){
        .open_file = open_file,
        .now_ns = now_ns,
        .open_perf_map = open_perf_map,
        .open_jitdump = open_jitdump,
        .has_monotonic_clock = has_monotonic_clock(reading),
        .kernel_stand_in = kernel_stand_in,
        .context = reading,
    };
    reading->origin = recording_origin_find(input->fd, &reading->file, survey);
    reading->kernel = recorded_kernel_new(&reading->file, survey, &reading->origin, "");
    reading->jit_files = (struct jit_files){survey, &reading->origin, input->notices, 0};
    event_types_find(&reading->file, survey, &reading->types);
    reading->config.backend_argument = reading->player =
        player_new(&(struct player_config){&reading->file, survey, reading->types.details.items,
                                           &reading->recording, is_foreign(&reading->file)});
    return binaries_new(&(struct binaries_config){survey, &reading->origin, &reading->config.debug},
                        &reading->binaries);
}

static struct error *run_loop(struct reading *reading, int flags)
{
    return event_base_loop(reading->loop, flags) ? error_new("the event loop failed") : NULL;
}

static struct error *play(struct reading *reading)
{
    TRY(loop_new(&reading->loop));
    TRY(session_open(reading->loop, &reading->config, &reading->session));
    session_resume(reading->session);
    while (player_play_slice(reading->player)) {
        TRY(run_loop(reading, EVLOOP_ONCE | EVLOOP_NONBLOCK));
        while (session_has_waiting_samples(reading->session))
            TRY(run_loop(reading, EVLOOP_ONCE));
    }
    session_stop(reading->session);
    while (!reading->profile)
        TRY(run_loop(reading, EVLOOP_ONCE));
    return NULL;
}

/* Takes `clause`. */
static void add_clause(char **text, char *clause)
{
    AUTO_FREE char *before = *text;
    AUTO_FREE char *added = clause;

    *text = xasprintf("%s%s%s", before, *before && *added ? "; " : "", added);
}

static void add_caveat(const struct reading *reading, uint64_t orphan_count)
{
    const struct survey *survey = &reading->survey;
    const char *damage = survey->damage ? survey->damage : reading->file.flaw;
    AUTO_FREE char *text = xstrdup("");

    if (damage)
        add_clause(&text, xasprintf("%s, so it gives the %" PRIu64 " samples before that", damage,
                                    survey->sample_count));
    if (survey->unreadable_count)
        add_clause(&text,
                   xasprintf("%" PRIu64 " damaged samples are left out", survey->unreadable_count));
    if (orphan_count)
        add_clause(&text, xasprintf("%" PRIu64 " samples are left out, since the profile reached "
                                    "its size limit",
                                    orphan_count));
    if (reading->input->needs_timeline && survey->sample_count > TIMELINE_MAX_SAMPLES)
        add_clause(&text, xasprintf("it has over %d samples, so it gets no timeline",
                                    TIMELINE_MAX_SAMPLES));
    if (is_foreign(&reading->file))
        add_clause(&text, xstrdup("it is from another architecture, so its stacks are cut short"));
    add_clause(&text, perf_events_caveat(&reading->types.events, reading->profile));

    AUTO_FREE char *masked = text_for_terminal(text);

    reading->profile->caveat = profile_add_string(reading->profile, masked);
}

static void finish(struct reading *reading)
{
    const struct survey *survey = &reading->survey;
    struct profile *profile = reading->profile;

    add_caveat(reading, event_types_apply(&reading->types, profile));
    profile->time_ns = profile->duration_ns = 0;
    if (!survey->lacks_time)
        profile->duration_ns = (int64_t)MIN(survey->last_ns - survey->first_ns, INT64_MAX);
    if (!survey->lacks_time && reading->file.unix_offset_ns)
        profile->time_ns = (int64_t)MIN(reading->file.unix_offset_ns + survey->first_ns, INT64_MAX);
    if (reading->types.names.len == 1 && !reading->types.events.lacks_period)
        profile->period = (int64_t)survey->last_period;
    binaries_explain(reading->binaries, profile, reading->input->notices);
    recorded_kernel_explain(reading->kernel, reading->input->notices);
}

struct error *perf_data_read(const struct perf_data_input *input, struct profile **out)
{
    AUTO(reading_free) struct reading reading = {.input = input, .fd = -1};

    TRY(spool_input(input->fd, input->head, &reading.fd));
    TRY_CONTEXT(perf_file_open(reading.fd, &reading.file), "bad perf.data");
    survey_take(&reading.file, &reading.survey);
    if (!reading.file.events.len)
        return error_new("bad perf.data: it ends before its list of events");
    TRY(prepare(&reading));
    TRY(play(&reading));
    finish(&reading);
    *out = TAKE(reading.profile);
    return NULL;
}
