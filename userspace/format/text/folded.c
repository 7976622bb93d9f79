#include "format/text/folded.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "report/flame_stacks.h"

/* FlameGraph reads a line that ends in two numbers as a difference of two profiles. */
static void join_trailing_number(char *name)
{
    char *space = strrchr(name, ' ');

    if (space && !space[1 + strspn(space + 1, "0123456789.")])
        *space = '_';
}

static void respell(char *name, bool is_last)
{
    for (char *at = name; (at = strchr(at, ';'));)
        *at = ':';
    /* Readers trim a line, and some take '#' for a comment. */
    if (name[0] == ' ' || name[0] == '#')
        name[0] = '_';
    if (is_last)
        join_trailing_number(name);
}

/* The byte of a line at `at`, which may be the end of a word. */
static int byte_at(const char *at, bool is_last_word)
{
    if (*at)
        return (unsigned char)*at;
    return is_last_word ? 0 : ';';
}

static int compare_lines(const void *left, const void *right, void *stacks)
{
    const struct flame_stack *a = left, *b = right;
    size_t i = 0;

    while (i + 1 < a->len && i + 1 < b->len && a->words[i] == b->words[i])
        i++;

    const char *x = flame_word(stacks, a->words[i]), *y = flame_word(stacks, b->words[i]);

    for (; *x && *x == *y; x++)
        y++;
    return byte_at(x, i + 1 == a->len) - byte_at(y, i + 1 == b->len);
}

static void write_names(const struct flame_stacks *stacks, const struct flame_stack *stack,
                        struct output_file *file)
{
    for (size_t i = 0; i < stack->len; i++) {
        const char *text = flame_word(stacks, stack->words[i]);

        if (i)
            output_file_write(file, ";", 1);
        output_file_write(file, text, strlen(text));
    }
}

static void write_count(int64_t count, struct output_file *file)
{
    char text[32];

    output_file_write(file, text, (size_t)snprintf(text, sizeof(text), " %" PRId64, count));
}

/* What rounding takes from one line goes to the next, so that the column keeps its total. */
static int64_t scale_count(int64_t count, double scale, double *remainder)
{
    if (scale == 1 || !count)
        return count;

    double exact = (double)count * scale + *remainder;
    double rounded = floor(exact + 0.5);

    *remainder = exact - rounded;
    if (fabs(rounded) >= 0x1p63)
        return rounded < 0 ? INT64_MIN : INT64_MAX;
    return (int64_t)rounded;
}

struct error *folded_write(const struct profile *profile, const struct format_options *options,
                           struct output_file *file)
{
    AUTO_FLAME_STACKS struct flame_stacks stacks = {0};
    struct flame_input input = {.profile = profile,
                                .base = options->base,
                                .sample_type = options->sample_type,
                                .compares_raw = options->compares_raw,
                                .respell = respell};
    double remainder = 0;

    TRY(flame_stacks_merge(&input, &stacks));
    flame_stacks_sort(&stacks, compare_lines);
    VEC_FOR_EACH(stack, &stacks.list) {
        if (!stack->value && !stack->base_value)
            continue;
        write_names(&stacks, stack, file);
        if (options->base)
            write_count(scale_count(stack->base_value, stacks.base_scale, &remainder), file);
        write_count(stack->value, file);
        output_file_write(file, "\n", 1);
    }
    return NULL;
}
