/* How old each segment is, by a clock that cannot be set: the machine's uptime.
 *
 * The wall clock may be wrong by any amount, also at a start, so it cannot be what removes history.
 * The file `ages` carries the ages from one run to the next. An age is never too high: time that
 * the machine was off does not count, and a segment that the file does not list is taken to be new.
 */
#pragma once

#include "store/folder.h"

int64_t ages_uptime_s(void);

/* Sets `written_s` in each of `files`. */
void ages_load(int folder_fd, struct segment_files *files);

/* None of `files` will be written again. After a failure, the file of an earlier call still holds.
 */
void ages_save(int folder_fd, const struct segment_files *files);

/* Whether the store was last written on this machine, since it booted. */
bool ages_are_of_this_boot(const char *folder);
