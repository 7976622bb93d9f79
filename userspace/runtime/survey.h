/* Lists the runtimes of the processes that run now, and of the programs on PATH. */
#pragma once

#include "base/vec.h"
#include "runtime/runtime.h"

struct event_base;

/* One file. It owns its strings, which are foreign text. */
struct surveyed_runtime {
    enum runtime_id runtime;
    char *version;
    char *path;
    char *refusal; /* NULL where it is supported */
    size_t processes;
};

struct runtime_survey {
    VEC(struct surveyed_runtime) files;
};

/* Runs the loop until the worker has seen every file. `out` is zeroed. */
void runtime_survey_take(struct event_base *loop, const char *search_path,
                         struct runtime_survey *out);
void runtime_survey_free(struct runtime_survey *survey);
