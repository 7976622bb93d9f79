#include "capture/captured_sample.h"

#include <stdlib.h>

#include "unwind/replay.h"

#define KEEP(array, count) xmemdup(array, (count) * sizeof(*(array)))

struct captured_sample captured_sample_keep(const struct captured_sample *sample)
{
    struct captured_sample kept = *sample;

    kept.head = KEEP(sample->head, 1);
    kept.kernel.frames = KEEP(sample->kernel.frames, sample->kernel.len);
    kept.user.frames = KEEP(sample->user.frames, sample->user.len);
    kept.runtime.frames = KEEP(sample->runtime.frames, sample->runtime.len);
    kept.times_ns = KEEP(sample->times_ns, sample->time_count);
    kept.gaps = sample->gaps ? KEEP(sample->gaps, 1) : NULL;
    kept.copy = sample->copy ? xmemdup(sample->copy, stack_copy_bytes(sample->copy)) : NULL;
    kept.held = sample->held ? held_stack_retain(sample->held) : NULL;
    kept.cgroup_names = (struct span){0};
    kept.thread_pointer = 0;
    return kept;
}

void captured_sample_release(struct captured_sample *kept)
{
    free((void *)kept->head);
    free((void *)kept->kernel.frames);
    free((void *)kept->user.frames);
    free((void *)kept->runtime.frames);
    free((void *)kept->times_ns);
    free((void *)kept->gaps);
    free((void *)kept->copy);
    held_stack_release(kept->held);
}

size_t captured_sample_bytes(const struct captured_sample *sample)
{
    return sizeof(*sample) + sizeof(*sample->head) +
           (sample->kernel.len + sample->user.len + sample->time_count) * sizeof(uint64_t) +
           sample->runtime.len * sizeof(struct runtime_frame) +
           (sample->copy ? stack_copy_bytes(sample->copy) : 0);
}
