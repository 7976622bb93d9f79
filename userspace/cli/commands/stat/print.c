#include "cli/commands/stat/print.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"

#define VALUE_WIDTH 18
#define UNIT_WIDTH 4
#define NAME_WIDTH 18
#define RATE_WIDTH 34

/* Frees `line`. */
static void put_line(struct bytes *out, char *line)
{
    AUTO_FREE char *safe = text_for_terminal(line);
    size_t len = strlen(safe);

    while (len && safe[len - 1] == ' ')
        len--;
    VEC_APPEND(out, safe, len);
    VEC_PUSH(out, '\n');
    free(line);
}

static char *name_of(const struct stat_row *row)
{
    return xasprintf("%s%s", row->spec->name, row->state.is_user_only ? ":u" : "");
}

static double scale_of(const struct event_spec *spec)
{
    return spec->scale > 0 && isfinite(spec->scale) && !event_spec_is_clock(spec) ? spec->scale : 1;
}

static char *with_commas(double value, int decimals)
{
    AUTO_FREE char *plain = xasprintf("%.*f", decimals, value);
    size_t whole = strcspn(plain, ".");
    struct bytes text = {0};

    for (size_t i = 0; plain[i]; i++) {
        if (i && i < whole && (whole - i) % 3 == 0)
            VEC_PUSH(&text, ',');
        VEC_PUSH(&text, (uint8_t)plain[i]);
    }
    VEC_PUSH(&text, '\0');
    return (char *)text.items;
}

static char *value_text(const struct stat_row *row)
{
    if (!row->value.len)
        return xstrdup(row->state.errnum ? "<not supported>" : "<not counted>");
    if (event_spec_is_clock(row->spec))
        return with_commas(row->value.mean / NS_PER_MS, 2);
    return with_commas(row->value.mean * scale_of(row->spec), scale_of(row->spec) < 1 ? 2 : 0);
}

static const char *unit_text(const struct event_spec *spec)
{
    return event_spec_is_clock(spec) ? "msec" : spec->unit ? spec->unit : "";
}

static char *rate_text(struct stat_rate rate)
{
    static const char *const prefixes[] = {"", "K", "M", "G"};
    size_t prefix = 0;

    if (!rate.unit)
        return xstrdup("");
    for (; *rate.unit == *STAT_PER_SECOND && rate.value >= 1000 && prefix + 1 < ARRAY_LEN(prefixes);
         prefix++)
        rate.value /= 1000;
    return xasprintf("# %8.3f %s%s", rate.value, prefixes[prefix], rate.unit);
}

static char *spread_text(const struct spread *spread)
{
    return spread->len > 1 ? xasprintf(" +- %5.2f%%", spread_error_percent(spread)) : xstrdup("");
}

static void put_rows(const struct stat_result *result, const char *prefix, struct bytes *out)
{
    size_t name_width = NAME_WIDTH, unit_width = UNIT_WIDTH;

    VEC_FOR_EACH(row, &result->rows) {
        name_width = MAX(name_width, strlen(row->spec->name) + strlen(":u"));
        unit_width = MAX(unit_width, strlen(unit_text(row->spec)));
    }
    VEC_FOR_EACH(row, &result->rows) {
        AUTO_FREE char *value = value_text(row);
        AUTO_FREE char *name = name_of(row);
        AUTO_FREE char *rate = rate_text(stat_result_rate(result, row));
        AUTO_FREE char *spread = spread_text(&row->value);
        AUTO_FREE char *share = row->share.len && row->share.mean < 0.9995
                                    ? xasprintf(" (scaled from %.1f%%)", 100 * row->share.mean)
                                    : xstrdup("");

        put_line(out, xasprintf("%s%*s %-*s %-*s %-*s%s%s", prefix, VALUE_WIDTH, value,
                                (int)unit_width, unit_text(row->spec), (int)name_width, name,
                                RATE_WIDTH, rate, spread, share));
    }
}

static void put_time(const struct spread *time_ns, const char *name, struct bytes *out)
{
    AUTO_FREE char *spread = spread_text(time_ns);

    if (time_ns->len)
        put_line(out, xasprintf("%*.6f seconds %-7s%s", VALUE_WIDTH, time_ns->mean / NS_PER_SECOND,
                                name, spread));
}

void stat_print_table(const struct stat_result *result, const char *target, struct bytes *out)
{
    if (result->interval_end_ns) {
        AUTO_FREE char *time = xasprintf("%10.3f", (double)result->interval_end_ns / NS_PER_SECOND);

        put_rows(result, time, out);
        return;
    }

    AUTO_FREE char *runs =
        result->elapsed_ns.len > 1 ? xasprintf(" (%zu runs)", result->elapsed_ns.len) : xstrdup("");

    VEC_PUSH(out, '\n');
    put_line(out, xasprintf("Counts for %.200s%s:", target, runs));
    VEC_PUSH(out, '\n');
    put_rows(result, "", out);
    VEC_PUSH(out, '\n');
    put_time(&result->elapsed_ns, "elapsed", out);
    put_time(&result->user_ns, "user", out);
    put_time(&result->system_ns, "sys", out);
}

static json_t *text_to_json(const char *text)
{
    AUTO_FREE char *valid = text_to_utf8(text, strlen(text));

    return json_string(valid);
}

static json_t *number_to_json(double value)
{
    return value == floor(value) && value < 0x1p63 ? json_integer((json_int_t)value)
                                                   : json_real(value);
}

static json_t *mean_to_json(const struct spread *spread, double scale)
{
    return spread->len ? number_to_json(spread->mean * scale) : json_null();
}

static void add_spread(json_t *object, const char *key, const struct spread *spread, double scale)
{
    if (spread->len > 1)
        json_object_set_new(object, key,
                            json_pack("{s:o,s:o,s:o,s:o}", "min",
                                      number_to_json(spread->min * scale), "max",
                                      number_to_json(spread->max * scale), "stddev",
                                      number_to_json(spread_deviation(spread) * scale),
                                      "error_percent", json_real(spread_error_percent(spread))));
}

static json_t *row_to_json(const struct stat_result *result, const struct stat_row *row)
{
    const struct event_spec *spec = row->spec;
    const char *unit = event_spec_is_clock(spec) ? "nanoseconds"
                       : spec->unit              ? spec->unit
                                                 : "count";
    const char *status = row->state.errnum ? "not supported" : "not counted";
    struct stat_rate rate = stat_result_rate(result, row);
    AUTO_FREE char *name = name_of(row);
    json_t *object = json_object();

    json_object_set_new(object, "event", text_to_json(name));
    json_object_set_new(object, "status", json_string(row->value.len ? "counted" : status));
    json_object_set_new(object, "value", mean_to_json(&row->value, scale_of(spec)));
    json_object_set_new(object, "unit", text_to_json(unit));
    json_object_set_new(object, "raw", mean_to_json(&row->raw, 1));
    json_object_set_new(object, "running_share", mean_to_json(&row->share, 1));
    if (rate.unit) {
        json_object_set_new(object, "rate", json_real(rate.value));
        json_object_set_new(object, "rate_unit", json_string(rate.unit));
    }
    add_spread(object, "spread", &row->value, scale_of(spec));
    return object;
}

void stat_print_json(const struct stat_result *result, const char *target, struct bytes *out)
{
    json_t *root = json_object(), *events = json_array();

    json_object_set_new(root, "kind", json_string(result->interval_end_ns ? "interval" : "total"));
    json_object_set_new(root, "target", text_to_json(target));
    if (result->interval_end_ns)
        json_object_set_new(root, "end_ns", json_integer((json_int_t)result->interval_end_ns));
    else
        json_object_set_new(root, "runs", json_integer((json_int_t)result->elapsed_ns.len));
    json_object_set_new(root, "elapsed_ns", mean_to_json(&result->elapsed_ns, 1));
    add_spread(root, "elapsed_spread", &result->elapsed_ns, 1);
    json_object_set_new(root, "user_ns", mean_to_json(&result->user_ns, 1));
    json_object_set_new(root, "sys_ns", mean_to_json(&result->system_ns, 1));
    VEC_FOR_EACH(row, &result->rows)
        json_array_append_new(events, row_to_json(result, row));
    json_object_set_new(root, "events", events);

    AUTO_FREE char *text = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(12));

    if (!text)
        abort(); /* out of memory */
    VEC_APPEND(out, text, strlen(text));
    VEC_PUSH(out, '\n');
    json_decref(root);
}
