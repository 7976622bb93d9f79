/* Places Perl's frames below the calls of the loop that run them. */
#pragma once

#include "runtime/perl/build.h"

void perl_place(void *state, const struct runtime_target *target, struct runtime_stack *stack);
