/* The one profile model: what sessions build, and what every reader, writer and report works on.
 *
 * Everything is a table, and tables refer to each other by index. Adding what is already there
 * gives the index that it has. Index 0 of `strings` is "", and index 0 of `mappings` is "no
 * mapping". Label set 0 is the empty one. Strings are always valid UTF-8. Pointers into a table
 * last until it next grows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/intern.h"
#include "base/vec.h"

#define FRAME_NAME_TRUNCATED "[truncated]"
#define FRAME_NAME_LOST "[lost]"
#define FRAME_NAME_UNKNOWN "[unknown]"
#define FRAME_NAME_ANONYMOUS "[anon]"
#define KERNEL_MAPPING_NAME "[kernel.kallsyms]"
#define ANONYMOUS_MAPPING_NAME "//anon" /* as perf has it; pprof looks for no such file */
#define INTERPRETED_MAPPING_NAME "[interpreted]"

enum frame_kind {
    FRAME_NATIVE,
    FRAME_KERNEL,
    FRAME_INLINED, /* of a line that is not its location's last; never of a location */
    FRAME_JIT,
    FRAME_INTERPRETED,
    FRAME_MARKER, /* no code: [truncated], [lost] */
};

struct value_type {
    uint32_t type; /* string */
    uint32_t unit; /* string */
};

struct profile_mapping {
    uint64_t start;
    uint64_t limit; /* 0 where the range is not known */
    uint64_t file_offset;
    uint32_t path;     /* string */
    uint32_t build_id; /* string */
    bool has_functions;
    bool has_filenames;
    bool has_line_numbers;
    bool has_inline_frames;
};

struct profile_function {
    uint32_t name;        /* string */
    uint32_t system_name; /* string */
    uint32_t filename;    /* string */
    uint32_t start_line;
};

struct profile_line {
    uint32_t function;
    uint32_t line;
    uint32_t column;
    uint32_t discriminator; /* DWARF's: it tells apart the blocks of a line. The store drops it. */
};

struct profile_location {
    uint64_t address; /* inside the call instruction, for a caller */
    uint32_t mapping;
    uint32_t first_line; /* in `lines`: the most deeply inlined function first */
    uint32_t line_count; /* 0 until it is named */
    enum frame_kind kind;
};

struct profile_label {
    uint32_t key;  /* string */
    uint32_t text; /* string; 0 in a numeric label */
    int64_t number;
    uint32_t unit; /* string */
    uint32_t padding;
};

struct profile_sample {
    uint32_t stack;
    uint32_t labels;
};

/* One occurrence of a sample, in a profile that has a timeline. */
struct profile_moment {
    uint64_t time_ns; /* since the profile's start */
    uint32_t sample;
    uint32_t cpu;
};

struct profile_stack {
    const uint32_t *locations; /* leaf first */
    size_t len;
};

struct profile_labels {
    const struct profile_label *items; /* by key; only a foreign profile repeats one */
    size_t len;
};

struct profile {
    VEC(struct value_type) sample_types; /* fixed before the first sample is added */
    uint32_t default_sample_type;        /* string */
    struct value_type period_type;
    int64_t period;
    int64_t time_ns; /* Unix time of the start */
    int64_t duration_ns;
    int64_t levels_ns;      /* Unix time of the reading of levels; 0: the end. See levels.h. */
    int64_t heap_period;    /* see heap_set_stream_rate */
    VEC(uint32_t) comments; /* strings */
    uint32_t main_mapping;  /* the main program, or 0 where there is none */
    uint32_t drop_frames;   /* string; with the next two, only carried for pprof */
    uint32_t keep_frames;   /* string */
    uint32_t doc_url;       /* string */
    uint32_t caveat;        /* string: what the user should know of how a file was read */
    bool leaves_demangling; /* a file gave mangled names for its reader to demangle */

    VEC(struct profile_mapping) mappings;
    VEC(struct profile_location) locations;
    VEC(struct profile_line) lines;
    VEC(struct profile_moment) moments;

    /* Read these through the functions below. */
    struct intern strings;
    struct intern functions;
    struct intern stacks;
    struct intern label_sets;
    struct intern samples;
    VEC(int64_t) values;
    VEC(int64_t) taken;
};

#define AUTO_PROFILE AUTO(profile_release)

struct profile *profile_new(void);
void profile_free(struct profile *profile);
void profile_release(struct profile **profile);

/* `text` may hold any bytes: those that are not UTF-8 become U+FFFD. */
uint32_t profile_add_string(struct profile *profile, const char *text);
void profile_add_sample_type(struct profile *profile, const char *type, const char *unit);
uint32_t profile_add_function(struct profile *profile, const struct profile_function *function);

/* Mappings and locations get their names late, so these two always append: the caller knows what
 * makes two of them the same. */
uint32_t profile_add_mapping(struct profile *profile, const struct profile_mapping *mapping);
uint32_t profile_add_location(struct profile *profile, uint32_t mapping, uint64_t address,
                              enum frame_kind kind);

/* Names a location, in place of any name that it had. `lines` is not the profile's own. */
void profile_set_lines(struct profile *profile, uint32_t location, const struct profile_line *lines,
                       size_t count);

/* Gives a location one line that has only a function's name. */
void profile_set_name(struct profile *profile, uint32_t location, const char *name);

uint32_t profile_add_stack(struct profile *profile, const uint32_t *locations, size_t count);

/* The order of `labels` does not matter. */
uint32_t profile_add_labels(struct profile *profile, const struct profile_label *labels,
                            size_t count);

/* Adds `values`, one for each sample type, to the sample with this stack and these labels. */
uint32_t profile_add_sample(struct profile *profile, struct profile_sample sample,
                            const int64_t *values);

/* A profile of events has only their weights as values. While it is in memory, these two keep how
 * many of the kernel's samples stand behind each of its own. No file holds that, so it is then 0.
 */
void profile_add_taken(struct profile *profile, uint32_t sample, int64_t count);
int64_t profile_taken(const struct profile *profile, uint32_t sample);

const char *profile_string(const struct profile *profile, uint32_t string);
const struct profile_function *profile_function(const struct profile *profile, uint32_t function);
struct profile_stack profile_stack(const struct profile *profile, uint32_t stack);
struct profile_labels profile_labels(const struct profile *profile, uint32_t labels);
uint32_t profile_sample_count(const struct profile *profile);
struct profile_sample profile_sample(const struct profile *profile, uint32_t sample);
const int64_t *profile_values(const struct profile *profile, uint32_t sample);

/* Returns NULL where the set has no such key. */
const struct profile_label *profile_find_label(const struct profile *profile, uint32_t labels,
                                               const char *key);

uint32_t profile_string_count(const struct profile *profile);
uint32_t profile_function_count(const struct profile *profile);

/* A runtime moves one function between these kinds, and so between their mappings. */
static inline bool frame_kind_is_tier(enum frame_kind kind)
{
    return kind == FRAME_JIT || kind == FRAME_INTERPRETED;
}

/* Keeps only the function that the location's code lies in. */
static inline void profile_drop_inlined(struct profile_location *location)
{
    if (location->line_count > 1) {
        location->first_line += location->line_count - 1;
        location->line_count = 1;
    }
}

/* A sum that stops at the ends of the range. */
static inline int64_t profile_value_add(int64_t a, int64_t b)
{
    int64_t sum;

    if (__builtin_add_overflow(a, b, &sum))
        return a < 0 ? INT64_MIN : INT64_MAX;
    return sum;
}

/* The heap that the profile holds. Takes constant time. */
size_t profile_memory_bytes(const struct profile *profile);

/* Says what is wrong with a profile that breaks a rule of this header. */
MUST_USE struct error *profile_check(const struct profile *profile);
