/* Guesses the frame of a function whose start is out of sight, from what its epilogue takes down.
 */
#pragma once

#include "unwind/trace/code_reader.h"
#include "unwind/trace/frame.h"

/* Looks for one path from `start` to a return, and takes every call on it to come back. */
bool epilogue_guess_frame(struct code_reader *reader, uint64_t start, struct frame *out);
