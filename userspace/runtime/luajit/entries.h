/* Puts the calls of each entry in the place of its native frame. */
#pragma once

#include "runtime/luajit/layout.h"
#include "runtime/runtime.h"

/* As `place` in runtime.h. It leaves only frames that have names. */
void luajit_entries_place(const struct luajit_layout *layout, struct runtime_stack *stack);
