/* Finds the arm64 code that has a frame record of its own, whatever it does to the stack pointer.
 */
#pragma once

#include "unwind/canvas.h"

/* Gives RULE_NONE to those bytes without a rule where the frame pointer leads to the caller. */
void flood_frames(const struct machine_code *region);
