/* A stream is one kind of profile that an agent keeps, such as CPU time. An agent that keeps
 * several builds and stores them as one profile, so that they share their names and stacks. Whoever
 * reads it takes one stream out, and gets what an agent with that stream alone would have made.
 *
 * In such a profile each stream has a run of the sample types, and a sample has zeros for the
 * streams that it is no part of. The first stream gives the period and the default type. Each later
 * one starts with its `first_type`. Any other profile is a single stream. */
#pragma once

#include "profile/profile.h"

enum stream_id {
    STREAM_CPU,
    STREAM_OFF_CPU,
    STREAM_HEAP,
    STREAM_COUNT,
};

struct stream {
    const char *name; /* as --collect has it */
    const char *type; /* its default sample type, which is its last */

    /* These are for a stream that follows another. */
    const char *first_type;
    const char *count_type; /* `samples`, once the stream is taken out; NULL where it has none */
    int64_t period;         /* in the unit of `type`; the heap's is the profile's `heap_period` */
};

extern const struct stream streams[STREAM_COUNT];

/* STREAM_COUNT where there is none of that name. */
enum stream_id stream_by_name(const char *name);

bool stream_is_count_type(const char *type);

/* The samples of one stream in an agent's profile, which may lack it. The heap stream has no count
 * of its samples, and gives 0. */
uint64_t stream_sample_total(const struct profile *profile, enum stream_id id);

/* At least 1. An `index` below counts the streams of one profile, and is no stream_id. */
size_t streams_count(const struct profile *profile);

/* Whether some stream has the sample type once it is taken out. */
bool streams_have_type(const struct profile *profile, const char *type);

/* The index of the first stream that has the sample type. 0 where none has, or `type` is NULL. */
size_t streams_find(const struct profile *profile, const char *type);

/* Drops the other streams' types and samples. Their stacks and names stay, unused. */
void streams_keep(struct profile *profile, size_t index);

/* One stream, for reading only. It borrows the tables of `profile`, which must not change
 * meanwhile. */
struct profile *stream_view_new(const struct profile *profile, size_t index);
void stream_view_release(struct profile **view);

#define AUTO_STREAM_VIEW AUTO(stream_view_release)
