/* Names one process's PHP frames. A name is given only if what is in memory now makes the mark that
 * the frame was sampled with. It is then kept by that mark, and so outlives its request. */
#pragma once

#include "runtime/php/layout.h"
#include "runtime/runtime.h"

struct php_names;

struct php_names *php_names_new(void);
void php_names_free(struct php_names *names);

bool php_names_find(struct php_names *names, const struct php_layout *layout,
                    struct target_memory *memory, const struct runtime_frame *frame,
                    struct runtime_line *out);
