#include "cli/report_print.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"
#include "base/time_text.h"
#include "format/perf_events.h"
#include "profile/levels.h"
#include "profile/values.h"
#include "report/amount.h"
#include "report/columns.h"

#define GAP "  "
#define MIN_COLUMN_WIDTH 6
#define MAX_PADDED_WIDTH 120 /* so that one huge name does not widen every row */
#define LINE_MAX_BYTES 8192

size_t print_line_width(void)
{
    struct winsize size;

    return !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : SIZE_MAX;
}

struct key_columns key_columns_new(const struct table_keys *keys)
{
    struct key_columns columns = {.keys = keys};

    for (size_t i = 0; i < keys->len; i++)
        columns.widths[i] = column_width(keys->items[i].name);
    return columns;
}

void key_columns_widen(struct key_columns *columns, const char *const *cells)
{
    for (size_t i = 0; i < columns->keys->len; i++) {
        size_t width = column_width(cells[i]);

        if (width > columns->widths[i])
            columns->widths[i] = width;
    }
}

/* The widest column gives way, and the symbol's counts as half as wide as it is. */
void key_columns_fit(struct key_columns *columns, size_t used)
{
    size_t line_width = print_line_width();

    columns->cuts = line_width != SIZE_MAX;
    for (size_t i = 0; i < columns->keys->len; i++) {
        size_t max = columns->cuts ? line_width : MAX_PADDED_WIDTH;

        columns->widths[i] = columns->widths[i] < max ? columns->widths[i] : max;
        used += strlen(GAP) + columns->widths[i];
    }
    for (; used > line_width; used--) {
        size_t widest = 0, most = 0;

        for (size_t i = 0; i < columns->keys->len; i++) {
            size_t claim = columns->widths[i] << (columns->keys->items[i].kind != TABLE_KEY_SYMBOL);

            if (columns->widths[i] > MIN_COLUMN_WIDTH && claim > most) {
                widest = i;
                most = claim;
            }
        }
        if (!most)
            return;
        columns->widths[widest]--;
    }
}

void key_columns_print(const struct key_columns *columns, const char *const *cells)
{
    for (size_t i = 0; i < columns->keys->len; i++) {
        const struct table_key *key = &columns->keys->items[i];
        bool is_path = key->kind == TABLE_KEY_FILE || key->kind == TABLE_KEY_LINE;
        AUTO_FREE char *text =
            column_cut(cells ? cells[i] : key->name, columns->cuts ? columns->widths[i] : SIZE_MAX,
                       is_path ? COLUMN_KEEP_END : COLUMN_KEEP_START);
        size_t width = i + 1 < columns->keys->len ? column_width(text) : SIZE_MAX;

        printf(GAP "%s%*s", text,
               width < columns->widths[i] ? (int)(columns->widths[i] - width) : 0, "");
    }
    putchar('\n');
}

void print_safe_line(const char *format, ...)
{
    char line[LINE_MAX_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);

    AUTO_FREE char *safe = text_for_terminal(line);

    puts(safe);
}

void print_hidden_count(size_t count)
{
    if (count)
        printf("(%zu more row%s)\n", count, count == 1 ? "" : "s");
}

static const char *root_name(const struct profile *profile, uint32_t sample)
{
    struct profile_stack stack = profile_stack(profile, profile_sample(profile, sample).stack);
    const struct profile_location *root =
        stack.len ? &profile->locations.items[stack.locations[stack.len - 1]] : NULL;

    if (!root || !root->line_count)
        return "";

    uint32_t function = profile->lines.items[root->first_line].function;

    return profile_string(profile, profile_function(profile, function)->name);
}

static int64_t cpu_time_ns(const struct profile *profile)
{
    size_t cpu;
    AUTO_ERROR struct error *missing = profile_value_index(profile, "cpu", &cpu);

    if (missing ||
        strcmp(profile_string(profile, profile->sample_types.items[cpu].unit), "nanoseconds") != 0)
        return 0;
    return profile_value_total(profile, cpu);
}

struct overview overview_of(const struct profile *profile, size_t value)
{
    struct overview overview = {
        .type = profile_string(profile, profile->sample_types.items[value].type),
        .unit = profile_string(profile, profile->sample_types.items[value].unit),
        .magnitude = profile_value_magnitude(profile, value),
        .duration_ns = profile->duration_ns,
        .is_level = profile_is_level(profile, value),
        .read_unix_ns = profile_is_level(profile, value) ? levels_time_ns(profile) : 0,
        .has_uncounted_loss = perf_events_were_lost(profile),
    };

    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t amount = profile_values(profile, sample)[value];
        const char *root = root_name(profile, sample);

        overview.sum = profile_value_add(overview.sum, amount);
        if (!strcmp(root, FRAME_NAME_TRUNCATED))
            overview.truncated = profile_value_add(overview.truncated, amount);
        else if (!strcmp(root, FRAME_NAME_LOST))
            overview.lost = profile_value_add(overview.lost, amount);
    }
    if (!strcmp(overview.type, "samples"))
        overview.cpu_ns = cpu_time_ns(profile);
    return overview;
}

static char *time_phrase(const char *before, int64_t ns, const char *after)
{
    return ns > 0 ? xasprintf("%s%s%s", before, amount_text(ns, "nanoseconds").text, after)
                  : xstrdup("");
}

static char *when_phrase(const struct overview *overview)
{
    if (!overview->read_unix_ns)
        return time_phrase(" in ", overview->is_level ? 0 : overview->duration_ns, "");

    AUTO_FREE char *time = time_text_format(overview->read_unix_ns);

    return xasprintf(" at %s", time);
}

void overview_print(const struct overview *overview, const char *title)
{
    AUTO_FREE char *cpu = time_phrase(" (", overview->cpu_ns, " of CPU)");
    AUTO_FREE char *duration = when_phrase(overview);
    AUTO_FREE char *lost =
        overview->has_uncounted_loss
            ? xstrdup("an unknown share")
            : xasprintf("%.2f%%", amount_percent(overview->lost, overview->magnitude));

    print_safe_line("%s: %s %.100s%s%s, %.2f%% truncated, %s lost", title,
                    amount_text(overview->sum, overview->unit).text,
                    amount_noun(overview->sum, overview->type), cpu, duration,
                    amount_percent(overview->truncated, overview->magnitude), lost);
    if (overview->magnitude != overview->sum)
        print_safe_line("Some values are negative: shares are of %s, the sum without signs.",
                        amount_text(overview->magnitude, overview->unit).text);
}

void print_json_string(const char *text)
{
    AUTO_FREE char *valid = text_to_utf8(text, strlen(text));
    json_t *string = json_string(valid);

    /* As ASCII it is safe on a terminal too. */
    json_dumpf(string, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(string);
}

void overview_print_json(const struct overview *overview)
{
    printf("\"sample_type\": ");
    print_json_string(overview->type);
    printf(", \"unit\": ");
    print_json_string(overview->unit);
    printf(", \"total\": %" PRId64 ", \"truncated\": %" PRId64 ", \"lost\": %" PRId64
           ", \"duration_ns\": %" PRId64,
           overview->sum, overview->truncated, overview->lost, overview->duration_ns);
    if (overview->read_unix_ns)
        printf(", \"read_unix_ns\": %" PRId64, overview->read_unix_ns);
    if (overview->has_uncounted_loss)
        printf(", \"has_uncounted_loss\": true");
}

void print_json_keys(const struct table_keys *keys)
{
    printf("\"keys\": [");
    for (size_t i = 0; i < keys->len; i++) {
        printf("%s", i ? ", " : "");
        print_json_string(keys->items[i].name);
    }
    putchar(']');
}

/* A label that has the name of one of a row's own members goes by "label:NAME". */
static bool is_reserved(const char *name)
{
    static const char *const reserved[] = {"self", "total", "self_percent", "total_percent"};

    for (size_t i = 0; i < ARRAY_LEN(reserved); i++) {
        if (!strcmp(name, reserved[i]))
            return true;
    }
    return false;
}

void print_json_cells(const struct table_keys *keys, const char *const *cells)
{
    for (size_t i = 0; i < keys->len; i++) {
        const char *name = keys->items[i].name;
        AUTO_FREE char *member = xasprintf("%s%s", is_reserved(name) ? "label:" : "", name);

        printf("%s", i ? ", " : "");
        print_json_string(member);
        printf(": ");
        print_json_string(cells[i]);
    }
}

struct error *print_finish(void)
{
    if (fflush(stdout) || ferror(stdout))
        return error_errno(errno ? errno : EIO, "stdout");
    return NULL;
}

void print_json_values(int64_t self, int64_t total, int64_t sum)
{
    printf("\"self\": %" PRId64 ", \"total\": %" PRId64
           ", \"self_percent\": %.4f, \"total_percent\": %.4f",
           self, total, amount_percent(self, sum), amount_percent(total, sum));
}
