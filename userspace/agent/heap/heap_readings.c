#include "agent/heap/heap_readings.h"

#include "profile/levels.h"
#include "profile/values.h"

bool heap_readings_take_turn(struct heap_readings *readings, uint64_t now_ns, uint64_t interval_ns,
                             uint64_t period_ns)
{
    if (now_ns + interval_ns / 2 < readings->due_ns)
        return false;

    /* Turns that passed while we could not run are not made up for. */
    bool is_on_time = readings->due_ns && now_ns < readings->due_ns + interval_ns;

    readings->due_ns = (is_on_time ? readings->due_ns : now_ns) + period_ns;
    return true;
}

void heap_readings_note_piece(struct heap_readings *readings, const struct profile *piece)
{
    if (!levels_are_read(piece))
        return;
    readings->readings++;
    readings->unix_ns = levels_time_ns(piece);
    readings->inuse_bytes = profile_value_total(piece, piece->sample_types.len - 1);
}
