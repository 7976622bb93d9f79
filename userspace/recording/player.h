/* The backend that plays a perf.data file: its second pass.
 *
 * It hands over records only when it is told to, so its owner can wait while the pipeline does. A
 * sample's `detail` is the number that `details` gives for its event. */
#pragma once

#include "capture/backend.h"
#include "recording/survey.h"

struct player;

/* All are borrowed. */
struct player_config {
    const struct perf_file *file;
    const struct survey *survey;
    const uint32_t *details; /* for each event in the survey's `sample_counts` */
    const struct recording *recording;
    bool ignores_copies; /* of stacks, since their registers are another architecture's */
};

/* Its argument is a player, which has to outlive the session. */
extern const struct backend_ops player_backend;

struct player *player_new(const struct player_config *config);
void player_free(struct player *player);

/* Hands over no more samples than can wait for their unwind tables at once. Returns false where
 * the file has ended. */
bool player_play_slice(struct player *player);

/* The first sample's time at the start, and just past the last one's at the end. */
uint64_t player_now_ns(const struct player *player);
