/* Decides which of a recording's kernel addresses the running kernel may name.
 *
 * It must be the recorded build at the recorded address. Where perf wrote no build ID, the
 * recording must fit this boot: its times, the host's name, the release, and in any doubt the end
 * of the kernel's image too. A module must also still be loaded where it was. */
#pragma once

#include "base/notice.h"
#include "recording/origin.h"

struct recorded_kernel;

/* All are borrowed. `root` goes before the paths in /proc and /sys. */
struct recorded_kernel *recorded_kernel_new(const struct perf_file *file,
                                            const struct survey *survey,
                                            const struct recording_origin *origin,
                                            const char *root);
void recorded_kernel_free(struct recorded_kernel *kernel);

/* Whether the running kernel is the recorded build, wherever it lies. */
bool recorded_kernel_is_same_build(struct recorded_kernel *kernel);

/* Returns NULL where the running kernel's symbols hold, and otherwise a name such as "[ext4]". */
const char *recorded_kernel_stand_in(struct recorded_kernel *kernel, uint64_t address);

/* Says why, if the kernel's own frames got a stand-in. */
void recorded_kernel_explain(const struct recorded_kernel *kernel,
                             const struct notice_sink *notices);
