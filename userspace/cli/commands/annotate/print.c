#include "cli/commands/annotate/print.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/namesakes.h"
#include "report/amount.h"

#define HOT_PERCENT 5
#define CONTEXT_LINES 3
#define CONTEXT_INSTRUCTIONS 8
#define BLANK_SHARES "                 "
#define COLOUR_HOT "\033[1;31m"
#define COLOUR_SOURCE "\033[36m"

/* Everything that is printed passes through here, since most of it is foreign. */
__attribute__((format(printf, 3, 4))) static void
print_line(const struct annotation_page *page, const char *colour, const char *format, ...)
{
    char text[8 * KIB];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    for (size_t len = strlen(text); len && text[len - 1] == ' ';)
        text[--len] = '\0';

    AUTO_FREE char *safe = text_for_terminal(text);

    if (colour && page->has_colour)
        printf("%s%s\033[0m\n", colour, safe);
    else
        puts(safe);
}

static struct amount_text percent_text(const struct annotation_page *page, int64_t part)
{
    struct amount_text out = {""};

    if (part)
        snprintf(out.text, sizeof(out.text), "%.2f%%",
                 amount_percent(part, page->annotation->function.total));
    return out;
}

static void print_row(const struct annotation_page *page, struct annotation_share share,
                      const char *text)
{
    bool is_hot = amount_percent(profile_value_add(share.self, share.calls),
                                 page->annotation->function.total) >= HOT_PERCENT;

    print_line(page, is_hot ? COLOUR_HOT : NULL, "%c%8s%8s  %s", is_hot ? '>' : ' ',
               percent_text(page, share.self).text, percent_text(page, share.calls).text, text);
}

static void print_gap(const struct annotation_page *page)
{
    print_line(page, NULL, BLANK_SHARES "  %6s", "...");
}

static void print_columns(const struct annotation_page *page, const char *title, const char *name)
{
    putchar('\n');
    print_line(page, NULL, " %8s%8s  %s %s", "Self", "Calls", title, name);
}

static void print_heading(const struct annotation_page *page)
{
    const struct profile *profile = page->profile;
    const struct annotation *annotation = page->annotation;
    const struct annotated_function *function = &annotation->function;
    struct value_type type = profile->sample_types.items[page->value];
    const char *unit = profile_string(profile, type.unit);
    uint32_t path =
        frame_kind_is_tier(function->kind) ? 0 : profile->mappings.items[function->mapping].path;

    print_line(page, NULL, "%s%s%s",
               frames_text(profile, profile_function(profile, function->function)->name),
               path ? " in " : "", profile_string(profile, path));
    print_line(page, NULL, "%s: %s of %s (%.2f%%), of which self %s and calls %s",
               profile_string(profile, type.type), amount_text(function->total, unit).text,
               amount_text(annotation->profile_total, unit).text,
               amount_percent(function->total, annotation->profile_total),
               amount_text(annotation->share.self, unit).text,
               amount_text(annotation->share.calls, unit).text);
}

static void print_source_line(const struct annotation_page *page, const struct source_text *source,
                              uint64_t line, struct annotation_share share)
{
    AUTO_FREE char *text = source_text_line(source, line);
    AUTO_FREE char *row = line ? xasprintf("%6" PRIu64 "  %s", line, text)
                               : xasprintf("%6s  (no line is known)", "?");

    print_row(page, share, row);
}

/* `lines` are those of one file. */
static void print_file(const struct annotation_page *page, const struct annotated_line *lines,
                       size_t count)
{
    const char *name = profile_string(page->profile, lines[0].filename);
    const struct source_text *source =
        name[0] ? source_texts_get(page->sources, name) : &(struct source_text){0};
    const struct profile_function *function =
        profile_function(page->profile, page->annotation->function.function);
    uint64_t start = function->filename == lines[0].filename ? function->start_line : 0;
    uint64_t previous = 0;

    print_columns(page, "Source:", source->path ?: name[0] ? name : "unknown");
    if (source->absence)
        print_line(page, NULL, BLANK_SHARES "  (%s)", source->absence->message);
    else if (source->path && lines[count - 1].line > source->lines.len)
        print_line(page, NULL, BLANK_SHARES "  (the file is too short to be the one that was run)");
    for (size_t i = 0; i < count; i++) {
        uint64_t line = lines[i].line;
        uint64_t from =
            page->shows_all && (previous || start) ? 1 : line - MIN(line, CONTEXT_LINES);
        uint64_t until = MIN(line + CONTEXT_LINES, source->lines.len);

        from = MAX(MAX(from, previous + 1), line >= start ? start : 0);
        from = line <= source->lines.len ? from : line;
        if (previous && from > previous + 1)
            print_gap(page);
        for (; from < line; from++)
            print_source_line(page, source, from, (struct annotation_share){0});
        print_source_line(page, source, line, lines[i].share);
        if (i + 1 < count)
            until = MIN(until, lines[i + 1].line - 1);
        for (previous = line; line && previous < until;)
            print_source_line(page, source, ++previous, (struct annotation_share){0});
    }
}

void annotation_print_source(const struct annotation_page *page)
{
    const struct annotated_line *lines = page->annotation->lines.items;
    size_t count = page->annotation->lines.len;

    print_heading(page);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && lines[end].filename == lines[first].filename)
            end++;
        print_file(page, lines + first, end - first);
    }
}

struct row_facts {
    struct annotation_share share;
    const struct annotated_address *call; /* or NULL */
    bool is_sampled;
    bool is_near_sample;
    bool is_in_own_symbol;
};

/* Returns how many of the sampled addresses the rows hold. */
static size_t gather(const struct annotation *annotation, const struct code_listing *listing,
                     struct row_facts *facts)
{
    size_t placed = 0;

    for (size_t i = 0; i < listing->rows.len; i++) {
        const struct code_row *row = &listing->rows.items[i];

        for (size_t at = annotation_first_address(annotation, row->file_offset);
             at < annotation->addresses.len &&
             annotation->addresses.items[at].file_offset - row->file_offset < row->len;
             at++, placed++) {
            const struct annotated_address *address = &annotation->addresses.items[at];

            facts[i].share.self = profile_value_add(facts[i].share.self, address->share.self);
            facts[i].share.calls = profile_value_add(facts[i].share.calls, address->share.calls);
            facts[i].call = address->callee ? address : facts[i].call;
            facts[i].is_sampled = true;
            facts[i].is_in_own_symbol |= !address->is_inlined;
        }
        for (size_t near = i - MIN(i, CONTEXT_INSTRUCTIONS);
             facts[i].is_sampled && near <= i + CONTEXT_INSTRUCTIONS && near < listing->rows.len;
             near++)
            facts[near].is_near_sample |=
                listing->rows.items[near].function_address == row->function_address;
    }
    return placed;
}

static const struct profile_line *lines_of(const struct profile *names, uint32_t index,
                                           size_t *count)
{
    *count = names->locations.items[index].line_count;
    return *count ? &names->lines.items[names->locations.items[index].first_line] : NULL;
}

static const char *symbol_at(const struct profile *names, uint32_t location)
{
    size_t count;
    const struct profile_line *lines = lines_of(names, location, &count);

    return frames_text(names, count ? profile_function(names, lines[count - 1].function)->name : 0);
}

static bool is_from_function(const struct annotation_page *page, const struct profile *names,
                             uint32_t location)
{
    const struct profile_function *wanted =
        profile_function(page->profile, page->annotation->function.function);
    const char *name = profile_string(page->profile, wanted->name);
    size_t count;
    const struct profile_line *lines = lines_of(names, location, &count);

    for (size_t i = 0; i < count; i++) {
        const struct profile_function *function = profile_function(names, lines[i].function);

        if (namesakes_match(name, profile_string(names, function->name)) ||
            namesakes_match(name, profile_string(names, function->system_name)))
            return true;
    }
    return false;
}

/* Prints the source lines of a row, outermost first, but for those that it shares with `before`. */
static void print_origin(const struct annotation_page *page, const struct profile *names,
                         const struct code_row *row, const struct code_row *before)
{
    size_t count, before_count = 0;
    const struct profile_line *lines = lines_of(names, row->location, &count);
    const struct profile_line *old =
        before ? lines_of(names, before->location, &before_count) : NULL;
    bool is_same = true;

    for (size_t depth = 0; depth < count; depth++) {
        const struct profile_line *line = &lines[count - 1 - depth];
        const struct profile_function *function = profile_function(names, line->function);
        const char *file = profile_string(names, function->filename);

        is_same = is_same && depth < before_count &&
                  old[before_count - 1 - depth].function == line->function &&
                  old[before_count - 1 - depth].line == line->line;
        if (!file[0] || (is_same && (depth + 1 < count || count == before_count)))
            continue;

        AUTO_FREE char *text = source_text_line(source_texts_get(page->sources, file), line->line);

        print_line(page, COLOUR_SOURCE, BLANK_SHARES "  %*s%s:%" PRIu32 "%s%.100s%s  %s",
                   (int)(2 * depth), "", basename(file), line->line, depth ? " (inlined " : "",
                   depth ? frames_text(names, function->name) : "", depth ? ")" : "",
                   text + strspn(text, " "));
    }
}

static char *describe_target(const struct annotation_page *page, const struct profile *names,
                             const struct code_row *row, const struct annotated_address *call)
{
    if (row->target && row->target_location == UINT32_MAX)
        return xasprintf("  <%s+0x%" PRIx64 ">", symbol_at(names, row->location),
                         row->target - row->function_address);
    if (row->target)
        return xasprintf("  <%s>", symbol_at(names, row->target_location));
    if (call)
        return xasprintf("  -> %s%s", frames_text(page->profile, call->callee),
                         call->has_more_callees ? " and others" : "");
    return xstrdup("");
}

static void print_symbol(const struct annotation_page *page, const struct profile *names,
                         const struct code_row *rows, const struct row_facts *facts, size_t count)
{
    const struct code_row *before = NULL;
    bool is_own = false, skipped = false;

    for (size_t i = 0; i < count; i++)
        is_own |= facts[i].is_in_own_symbol;
    print_columns(page, is_own ? "Code:" : "Code, inlined into",
                  symbol_at(names, rows[0].location));
    for (size_t i = 0; i < count; i++) {
        if (!facts[i].is_sampled &&
            (!(page->shows_all || facts[i].is_near_sample) ||
             !(is_own || is_from_function(page, names, rows[i].location)))) {
            if (!skipped)
                print_gap(page);
            skipped = true;
            before = NULL;
            continue;
        }

        AUTO_FREE char *target = describe_target(page, names, &rows[i], facts[i].call);
        AUTO_FREE char *text =
            xasprintf("%10" PRIx64 ":  %s%s", rows[i].address, rows[i].text, target);

        print_origin(page, names, &rows[i], before);
        print_row(page, facts[i].share, text);
        skipped = false;
        before = &rows[i];
    }
}

void annotation_print_code(const struct annotation_page *page, const struct code_listing *listing)
{
    const struct code_row *rows = listing->rows.items;
    AUTO_FREE struct row_facts *facts = xcalloc(listing->rows.len, sizeof(*facts));
    size_t placed = gather(page->annotation, listing, facts);

    for (size_t first = 0, end = 0; first < listing->rows.len; first = end) {
        while (end < listing->rows.len &&
               rows[end].function_address == rows[first].function_address)
            end++;
        print_symbol(page, listing->names, rows + first, facts + first, end - first);
    }
    if (placed < page->annotation->addresses.len)
        printf("\n%zu sampled addresses lie in further code, which is not listed.\n",
               page->annotation->addresses.len - placed);
}
