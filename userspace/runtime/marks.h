/* How a frame says that it is not certain. */
#pragma once

#include "runtime/runtime.h"

/* Ends the name of one of the lines in " [guess]", unless it has a mark. */
void mark_as_guess(struct runtime_names *names, size_t index);

/* Adds the next outer line: "[unknown]", for any number of inlined methods that are not known. */
void mark_unknown_inlined(struct runtime_names *names);
