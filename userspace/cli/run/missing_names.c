#include "cli/run/missing_names.h"

#include <string.h>
#include <sys/param.h>

#include "base/file.h"
#include "cli/shell_quote.h"
#include "profile/levels.h"
#include "profile/owners.h"
#include "report/unnamed.h"

#define OS_RELEASE_MAX_BYTES (64 * KIB)
#define RECORD_MAX_ROWS 4
#define RECORD_MIN_PERCENT 2
#define SYMBOLIZE_MAX_ROWS 20

static double percent(const struct unnamed_report *report, int64_t value)
{
    return report->sum > 0 ? 100 * (double)value / (double)report->sum : 0;
}

/* A heap's tables pass over an interpreter's own functions, so nobody misses their names. */
static bool is_passed_over(const struct profile *profile, const char *path)
{
    for (uint32_t i = 0; profile_has_levels(profile) && i < profile_sample_count(profile); i++) {
        const char *interpreter =
            owner_interpreter(profile, profile_stack(profile, profile_sample(profile, i).stack));

        if (interpreter && !strcmp(interpreter, path))
            return true;
    }
    return false;
}

static void drop_minor_places(const struct profile *profile, struct unnamed_report *report)
{
    size_t kept = 0;

    VEC_FOR_EACH(place, &report->places) {
        if (percent(report, place->share.total) >= RECORD_MIN_PERCENT &&
            !is_passed_over(profile, place->name))
            report->places.items[kept++] = *place;
    }
    report->places.len = MIN(kept, RECORD_MAX_ROWS);
}

static void print_row(struct console *console, const struct unnamed_report *report,
                      const struct unnamed_place *place, enum missing_occasion occasion)
{
    AUTO_FREE char *what = NULL;

    if (place->jit_fix)
        what = xasprintf("%s code of %s: %s", FRAME_NAME_ANONYMOUS, place->name, place->jit_fix);
    else if (!*place->build_id)
        what = xasprintf("%.300s (no build ID)", place->name);
    else if (occasion == MISSING_AFTER_SYMBOLIZE)
        what = xasprintf("%.300s (build ID %.128s)", place->name, place->build_id);
    else
        what = xasprintf("%.300s", place->name);
    console_tell(console, "  %5.1f%%  %5.1f%%  %s", percent(report, place->share.self),
                 percent(report, place->share.total), what);
}

static void print_package_advice(struct console *console, const struct unnamed_report *report)
{
    AUTO_BYTES struct bytes os_release = {0};
    AUTO_ERROR struct error *absent =
        file_read("/etc/os-release", OS_RELEASE_MAX_BYTES, &os_release);

    if (absent)
        return;
    VEC_FOR_EACH(place, &report->places) {
        const char *advice = unnamed_package_advice((const char *)os_release.items, place->name);

        if (advice) {
            AUTO_FREE char *path = shell_quote_path(place->name);

            console_tell(console, "  - %s %s", advice, path);
            return;
        }
    }
}

static void print_advice(struct console *console, const struct unnamed_report *report,
                         const struct debug_search *searched, enum missing_occasion occasion)
{
    bool has_build_id = false, lacks_build_id = false;

    VEC_FOR_EACH(place, &report->places) {
        has_build_id |= *place->build_id != '\0';
        lacks_build_id |= !*place->build_id && !place->jit_fix;
    }
    if (!has_build_id && !lacks_build_id)
        return;
    console_tell(console, "To get the names:");
    if (occasion == MISSING_AFTER_RECORD)
        print_package_advice(console, report);
    if (has_build_id) {
        if (!searched->debuginfod_urls || !*searched->debuginfod_urls)
            console_tell(console, "  - set DEBUGINFOD_URLS to a debuginfod server%s",
                         occasion == MISSING_AFTER_RECORD ? " (after sudo, which drops it)" : "");
        console_tell(console, "  - pass --debug-dir DIR, a folder with the debug files");
        if (occasion == MISSING_AFTER_RECORD)
            console_tell(console,
                         "  then record again, or run `cbpfprof symbolize` on the pprof file");
    }
    if (lacks_build_id && occasion == MISSING_AFTER_RECORD)
        console_tell(console,
                     "  - with no build ID: keep the symbols, or link with -Wl,--build-id; a file "
                     "that was gone or written over before it was read shows none either");
    else if (lacks_build_id)
        console_tell(console, "  - with no build ID, nothing can be checked to match: put the same "
                              "build at its path, and pass --trust-paths");
}

void missing_names_print(struct console *console, const struct profile *profile,
                         const struct debug_search *searched, enum missing_occasion occasion)
{
    AUTO_UNNAMED_REPORT struct unnamed_report report = {0};

    unnamed_survey(profile, &report);
    if (occasion == MISSING_AFTER_RECORD)
        drop_minor_places(profile, &report);
    if (!report.places.len)
        return;
    console_tell(console, "    self   total  unnamed frames in");
    for (size_t i = 0; i < MIN(report.places.len, SYMBOLIZE_MAX_ROWS); i++)
        print_row(console, &report, &report.places.items[i], occasion);
    if (report.places.len > SYMBOLIZE_MAX_ROWS)
        console_tell(console, "  and %zu more", report.places.len - SYMBOLIZE_MAX_ROWS);
    print_advice(console, &report, searched, occasion);
    console_say(console, "%s", "");
}
