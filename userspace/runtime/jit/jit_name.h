/* Makes readable names of what runtimes call their code, so that one function is one frame
 * whichever compiler made it. A name of no known form stays as it is. */
#pragma once

#include <stdint.h>

#include "profile/profile.h"

/* Owns its strings. Only `function` is never NULL. */
struct jit_name {
    char *function;
    char *system_name; /* the raw name, where a function has only one */
    char *file;
    uint32_t start_line;
    uint32_t line;
    enum frame_kind kind;
};

#define AUTO_JIT_NAME AUTO(jit_name_free)

void jit_name_parse(const char *raw, struct jit_name *out);

/* A script's URL as a path, where it is a file's. Points into `script`. */
const char *jit_name_script_path(const char *script);

void jit_name_free(struct jit_name *name);
