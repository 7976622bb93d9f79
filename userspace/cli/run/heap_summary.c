#include "cli/run/heap_summary.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/owners.h"
#include "profile/values.h"
#include "report/amount.h"
#include "report/columns.h"
#include "report/table.h"
#include "symbolize/alloc/alloc_names.h"

#define HOLDER_COUNT 8
#define NAME_MAX_WIDTH 90

static const char *const hidden_by[FRAME_RUNTIME_END] = {
    [FRAME_RUNTIME_CPYTHON] = "Without PYTHONMALLOC=malloc, Python keeps objects of up to 512 "
                              "bytes in arenas, which count for the line that needed one.",
    [FRAME_RUNTIME_PHP] = "Without USE_ZEND_ALLOC=0, PHP keeps its values in 2 MiB chunks, which "
                          "count for the line that needed one.",
    [FRAME_RUNTIME_V8] = "JavaScript objects are in V8's own heap, and are not seen here; a heap "
                         "snapshot shows them.",
    [FRAME_RUNTIME_JVM] = "Java objects are in the JVM's own heap, and are not seen here; "
                          "`jcmd PID GC.class_histogram` shows them.",
    [FRAME_RUNTIME_RUBY] = "Ruby keeps small objects in pages of its own, which count for the line "
                           "that needed one; larger strings and arrays are seen.",
    [FRAME_RUNTIME_PERL] = "Perl keeps its values' heads in arenas, which count for the line that "
                           "needed one; their strings and arrays are seen.",
    [FRAME_RUNTIME_DOTNET] = ".NET objects are in the runtime's own heap, and are not seen here; "
                             "dotnet-gcdump shows them.",
    [FRAME_RUNTIME_BEAM] = "Erlang terms are in the BEAM's own carriers, and are not seen one by "
                           "one; erlang:memory() shows them.",
    [FRAME_RUNTIME_LUAJIT] = "Lua objects are in LuaJIT's own heap, whose pieces count for the "
                             "line that needed one.",
};

/* The variables with which a runtime hides nothing. */
static const char *const revealed_by[FRAME_RUNTIME_END] = {
    [FRAME_RUNTIME_CPYTHON] = "PYTHONMALLOC=malloc",
    [FRAME_RUNTIME_PHP] = "USE_ZEND_ALLOC=0",
};

static bool has_word(char *const *words, const char *wanted)
{
    while (*words && strcmp(*words, wanted) != 0)
        words++;
    return *words;
}

/* A command gets our environment, and may add to it with `env`. */
static bool is_known_to_be_set(const char *setting, char *const *command)
{
    return setting && command && (has_word(environ, setting) || has_word(command, setting));
}

void heap_summary_warn(struct console *console, const struct session_stats *stats)
{
    const struct heap_stats *heap = &stats->heap;

    if (heap->untracked_blocks)
        console_warn(console,
                     "%" PRIu64 " sampled blocks (%s) found the table of live blocks full, or were "
                     "mappings while the ring buffer was, so they count as allocated but not as in "
                     "use: raise --heap-rate, or --heap-blocks above %" PRIu64,
                     heap->untracked_blocks,
                     amount_text((int64_t)heap->untracked_bytes, "bytes").text, heap->max_blocks);
    if (stats->heap_lost_bytes)
        console_warn(console, "%s in use stand under [lost]: their stacks were not kept",
                     amount_text((int64_t)stats->heap_lost_bytes, "bytes").text);
}

static int64_t total_of(const struct profile *profile, const char *type)
{
    size_t index = 0;

    error_free(profile_value_index(profile, type, &index));
    return profile_value_total(profile, index);
}

static void print_holders(struct console *console, const struct profile *profile, size_t shown)
{
    const struct table_keys keys = {.items = {{.kind = TABLE_KEY_SYMBOL}}, .len = 1};
    const char *unit = profile_string(profile, profile->sample_types.items[shown].unit);
    AUTO_TABLE struct table table = {0};
    AUTO_NAMESAKES struct namesakes renamed = {0};

    namesakes_find(&profile, 1, NULL, 0, &renamed);
    table_build(renamed.profiles.items[0], &keys, shown, &table);
    if (!table.sum)
        return;
    table_sort(&table, TABLE_BY_SELF);
    console_say(console, "%s", "");
    console_say(console, "  %12s   share  function that allocated it",
                profile_string(profile, profile->sample_types.items[shown].type));
    for (size_t i = 0; i < HOLDER_COUNT && i < table.rows.len && table.rows.items[i].self; i++) {
        const struct table_row *row = &table.rows.items[i];
        AUTO_FREE char *name = column_cut(row->cells[0], NAME_MAX_WIDTH, COLUMN_KEEP_START);

        console_say(console, "  %12s  %5.1f%%  %s", amount_text(row->self, unit).text,
                    amount_percent(row->self, table.sum), name);
    }
}

/* NULL for a stack with no frame of a language runtime. */
static const struct profile_line *runtime_line(const struct profile *profile, uint32_t sample)
{
    struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);
    size_t depth = owner_runtime_depth(profile, stack);

    if (depth == stack.len)
        return NULL;

    const struct profile_location *location = &profile->locations.items[stack.locations[depth]];

    return location->line_count ? &profile->lines.items[location->first_line] : NULL;
}

struct line_sum {
    const struct profile_line *line;
    int64_t value;
};

static int compare_sums(const void *a, const void *b)
{
    return COMPARE(((const struct line_sum *)b)->value, ((const struct line_sum *)a)->value);
}

/* An interpreter allocates in a few functions of its own, which do not tell who asked for it. */
static void print_runtime_lines(struct console *console, const struct profile *profile,
                                size_t shown)
{
    const char *unit = profile_string(profile, profile->sample_types.items[shown].unit);
    int64_t total = profile_value_total(profile, shown);
    AUTO_VEC VEC(struct line_sum) sums = {0};
    struct intern seen = {0};

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        int64_t value = profile_values(profile, i)[shown];
        const struct profile_line *line = value ? runtime_line(profile, i) : NULL;

        if (!line)
            continue;

        uint32_t number = intern_add(&seen, line, sizeof(*line));

        if (number >= sums.len)
            VEC_PUSH(&sums, {line, 0});
        sums.items[number].value += value;
    }
    intern_free(&seen);
    if (!sums.len)
        return;
    VEC_SORT(&sums, compare_sums);
    console_say(console, "%s", "");
    console_say(console, "  %12s   share  line of the program that asked for it",
                profile_string(profile, profile->sample_types.items[shown].type));
    for (size_t i = 0; i < HOLDER_COUNT && i < sums.len; i++) {
        const struct line_sum *sum = &sums.items[i];
        const struct profile_function *function = profile_function(profile, sum->line->function);
        const char *file = profile_string(profile, function->filename);
        const char *slash = strrchr(file, '/');
        AUTO_FREE char *place =
            sum->line->line
                ? xasprintf(" (%s:%" PRIu32 ")", slash ? slash + 1 : file, sum->line->line)
                : xstrdup("");
        AUTO_FREE char *text = xasprintf("%s%s", frames_text(profile, function->name), place);
        AUTO_FREE char *safe = text_for_terminal(text);
        AUTO_FREE char *name = column_cut(safe, NAME_MAX_WIDTH, COLUMN_KEEP_START);

        console_say(console, "  %12s  %5.1f%%  %s", amount_text(sum->value, unit).text,
                    amount_percent(sum->value, total), name);
    }
}

static void print_peak(struct console *console, const struct heap_peak *peak)
{
    if (!peak->holders)
        return;
    console_say(console, "%s", "");
    console_say(console,
                "After %.1f s, %s were in use. Most of that was freed later, perhaps at the exit; "
                "-d ends the profile sooner.",
                (double)peak->elapsed_ns / (double)NS_PER_SECOND,
                amount_text((int64_t)peak->bytes, "bytes").text);
    print_runtime_lines(console, peak->holders, 0);
    print_holders(console, peak->holders, 0);
}

void heap_summary_print(struct console *console, const struct session_stats *stats,
                        const struct profile *profile, size_t shown, bool is_last_period)
{
    console_say(console, "In use: %s%s in %" PRId64 " blocks. Allocated%s: %s in %" PRId64 ".",
                heap_rate(profile) > 1 ? "about " : "",
                amount_text(total_of(profile, TYPE_INUSE_SPACE), "bytes").text,
                total_of(profile, TYPE_INUSE_OBJECTS), is_last_period ? " in the last period" : "",
                amount_text(total_of(profile, TYPE_ALLOC_SPACE), "bytes").text,
                total_of(profile, TYPE_ALLOC_OBJECTS));
    print_runtime_lines(console, profile, shown);
    print_holders(console, profile, shown);
    print_peak(console, &stats->heap_peak);
    console_say(console, "%s", "");
}

void heap_summary_tell_hidden(struct console *console, const struct session_stats *stats,
                              char *const *command)
{
    for (size_t runtime = 0; runtime < FRAME_RUNTIME_END; runtime++) {
        if (stats->runtimes_met >> runtime & 1 && hidden_by[runtime] &&
            !is_known_to_be_set(revealed_by[runtime], command))
            console_say(console, "%s", hidden_by[runtime]);
    }
}

static bool probes_an_allocator(const struct probe_config *probe)
{
    const char *colon = probe->text ? strrchr(probe->text, ':') : NULL;

    if (!colon)
        return false;

    enum alloc_call call = alloc_name_find(colon + 1).entry.call;

    return call == API_ALLOCATE || call == API_ALLOCATE_INTO || call == API_REALLOCATE ||
           call == API_MAP || text_starts_with(colon + 1, "operator new");
}

static bool samples_page_faults(const struct event_config *events)
{
    for (size_t i = 0; i < events->count; i++) {
        VEC_FOR_EACH(variant, &events->items[i].spec.variants) {
            if (variant->attr.type == PERF_TYPE_SOFTWARE &&
                (variant->attr.config == PERF_COUNT_SW_PAGE_FAULTS ||
                 variant->attr.config == PERF_COUNT_SW_PAGE_FAULTS_MIN))
                return true;
        }
    }
    return false;
}

void heap_summary_suggest(struct console *console, const struct capture_config *config)
{
    if (probes_an_allocator(&config->probe) || samples_page_faults(&config->event))
        console_say(console, "This also counts memory that was freed. --heap shows who still "
                             "holds memory, and finds leaks.");
}
