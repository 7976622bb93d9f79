/* A level is a value that holds at one moment, such as the bytes in use. Every other sample type is
 * a sum over the profile's time. Sums add up over time; of levels, only the last reading counts.
 *
 * A profile that has levels holds one reading of them, or none. A reading is whole: a process or a
 * stack that it lacks holds nothing, and so an empty reading says that nothing is in use. By
 * default the reading is that of the profile's end. A builder that took none calls
 * levels_set_unread. */
#pragma once

#include "profile/profile.h"

#define LEVELS_UNREAD (-1)

/* The sample types of a heap profile, in their order. The last is the default. */
#define TYPE_ALLOC_OBJECTS "alloc_objects"
#define TYPE_ALLOC_SPACE "alloc_space"
#define TYPE_INUSE_OBJECTS "inuse_objects"
#define TYPE_INUSE_SPACE "inuse_space"
#define HEAP_PERIOD_TYPE "space"

bool type_is_level(const char *type);

/* Whether the type is one of the four above. */
bool type_is_heap(const char *type);

/* The index of the type that has the objects of a heap type's bytes, or the bytes of its objects.
 * SIZE_MAX where there is none. */
size_t heap_partner(const struct profile *profile, size_t index);

bool profile_is_level(const struct profile *profile, size_t index);
bool profile_has_levels(const struct profile *profile);

/* False also for a profile that has no levels. */
bool levels_are_read(const struct profile *profile);

/* The Unix time of the reading. It is 0 where the profile does not know its own time. */
int64_t levels_time_ns(const struct profile *profile);

/* Says that the profile holds no reading, and sets its levels to 0. */
void levels_set_unread(struct profile *profile);

/* Sets the levels to 0, for a later reading to take their place. */
void levels_clear(struct profile *profile);

/* Removes the samples that have only zeros, as those do whose levels were replaced. */
void levels_prune(struct profile *profile);

/* Fails with ENODATA where the value `index` is a level that was not read. */
MUST_USE struct error *levels_check_read(const struct profile *profile, size_t index);

/* The mean distance between sampled bytes, or 0 where the profile does not say. */
int64_t heap_rate(const struct profile *profile);

/* For a heap stream that follows another stream. A heap profile's rate is its period. */
void heap_set_stream_rate(struct profile *profile, int64_t rate);

/* pprof has no field for the time of a reading, so a comment carries it. The first function returns
 * NULL where none is needed; the caller frees. The second returns whether the text is such a
 * comment. */
char *levels_comment(const struct profile *profile);
bool levels_take_comment(struct profile *profile, const char *text);
