/* Gives the walker's frames their names, files and lines. */
#pragma once

#include "runtime/luajit/layout.h"
#include "runtime/runtime.h"

/* Those of one process. */
struct luajit_names;

struct luajit_names *luajit_names_new(const struct luajit_layout *layout);
void luajit_names_free(struct luajit_names *names);

/* As `name_frame` in runtime.h. */
bool luajit_names_find(struct luajit_names *names, struct target_memory *memory,
                       const struct runtime_frame *frame, struct runtime_names *out);
