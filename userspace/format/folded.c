/* A line is held as the numbers of its words, since the text of all lines is many times larger. */
#include "format/folded.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "profile/frames.h"
#include "profile/values.h"

struct line {
    uint32_t stack; /* in `stacks` */
    int64_t count;
};

struct folder {
    const struct profile *profile;
    uint32_t *word_of_string; /* 0, the empty word, where it is not known yet */
    struct intern words;      /* names that are safe in a line */
    struct intern stacks;     /* words, root first */
    VEC(struct line) lines;
};

/* FlameGraph reads a line that ends in two numbers as a difference of two profiles. */
static void join_trailing_number(char *name)
{
    char *space = strrchr(name, ' ');

    if (space && !space[1 + strspn(space + 1, "0123456789.")])
        *space = '_';
}

static uint32_t word_of(struct folder *folder, uint32_t string)
{
    if (!folder->word_of_string[string]) {
        AUTO_FREE char *name = text_for_terminal(frames_text(folder->profile, string));

        for (char *at = name; (at = strchr(at, ';'));)
            *at = ':';
        /* Readers trim a line, and some take '#' for a comment. */
        if (name[0] == ' ' || name[0] == '#')
            name[0] = '_';
        folder->word_of_string[string] = intern_add(&folder->words, name, strlen(name) + 1);
    }
    return folder->word_of_string[string];
}

static const char *word_text(const struct folder *folder, uint32_t word)
{
    return (const char *)intern_get(&folder->words, word).data;
}

static uint32_t leaf_word_of(struct folder *folder, uint32_t string)
{
    AUTO_FREE char *name = xstrdup(word_text(folder, word_of(folder, string)));

    join_trailing_number(name);
    return intern_add(&folder->words, name, strlen(name) + 1);
}

static void merge_samples(struct folder *folder, size_t count_index)
{
    const struct profile *profile = folder->profile;
    AUTO_VEC struct frame_names names = {0};
    AUTO_VEC VEC(uint32_t) words = {0};

    for (uint32_t index = 0; index < profile_sample_count(profile); index++) {
        struct profile_sample sample = profile_sample(profile, index);
        const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");

        frames_of_stack(profile, sample.stack, &names);
        words.len = 0;
        if (comm)
            VEC_PUSH(&words, word_of(folder, comm->text));
        for (size_t i = names.len - 1; i > 0; i--)
            VEC_PUSH(&words, word_of(folder, names.items[i]));
        VEC_PUSH(&words, leaf_word_of(folder, names.items[0]));

        uint32_t stack = intern_add(&folder->stacks, words.items, words.len * sizeof(uint32_t));

        if (stack >= folder->lines.len)
            VEC_PUSH(&folder->lines, {.stack = stack});

        struct line *line = &folder->lines.items[stack];

        line->count = profile_value_add(line->count, profile_values(profile, index)[count_index]);
    }
}

static const uint32_t *words_of(const struct folder *folder, const struct line *line, size_t *count)
{
    struct span key = intern_get(&folder->stacks, line->stack);

    *count = key.len / sizeof(uint32_t);
    return (const void *)key.data;
}

/* The byte of a line at `at`, which may be the end of a word. */
static int byte_at(const char *at, bool is_last_word)
{
    if (*at)
        return (unsigned char)*at;
    return is_last_word ? 0 : ';';
}

static int compare_lines(const void *left, const void *right, void *context)
{
    size_t a_len, b_len, i = 0;
    const uint32_t *a = words_of(context, left, &a_len), *b = words_of(context, right, &b_len);

    while (i + 1 < a_len && i + 1 < b_len && a[i] == b[i])
        i++;

    const char *x = word_text(context, a[i]), *y = word_text(context, b[i]);

    for (; *x && *x == *y; x++)
        y++;
    return byte_at(x, i + 1 == a_len) - byte_at(y, i + 1 == b_len);
}

static void write_line(const struct folder *folder, const struct line *line,
                       struct output_file *file)
{
    size_t count;
    const uint32_t *words = words_of(folder, line, &count);
    char end[32];

    for (size_t i = 0; i < count; i++) {
        const char *text = word_text(folder, words[i]);

        if (i)
            output_file_write(file, ";", 1);
        output_file_write(file, text, strlen(text));
    }
    output_file_write(file, end, (size_t)snprintf(end, sizeof(end), " %" PRId64 "\n", line->count));
}

struct error *folded_write(const struct profile *profile, const struct format_options *options,
                           struct output_file *file)
{
    AUTO_FREE uint32_t *word_of_string = xcalloc(profile_string_count(profile), sizeof(uint32_t));
    struct folder folder = {.profile = profile, .word_of_string = word_of_string};

    size_t value;

    TRY(profile_value_index(profile, options->sample_type, &value));
    intern_add(&folder.words, "", 1);
    merge_samples(&folder, value);
    if (folder.lines.len)
        qsort_r(folder.lines.items, folder.lines.len, sizeof(struct line), compare_lines, &folder);
    VEC_FOR_EACH(line, &folder.lines) {
        if (line->count)
            write_line(&folder, line, file);
    }
    intern_free(&folder.words);
    intern_free(&folder.stacks);
    VEC_FREE(&folder.lines);
    return NULL;
}
