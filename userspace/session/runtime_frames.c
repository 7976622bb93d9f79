#include "session/runtime_frames.h"

bool runtime_frames_replay(struct runtime_frames *frames, const struct process *process,
                           struct replay_runtime *out)
{
    (void)frames, (void)process, (void)out;
    return false;
}
