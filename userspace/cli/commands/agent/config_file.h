/* Reads a YAML file of keys, each with a value, a list of values, or a map of them. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

#define CONFIG_FILE_MAX_BYTES (256 * KIB)

enum config_shape {
    CONFIG_VALUE,
    CONFIG_LIST,
    CONFIG_MAP,
};

struct config_item {
    char *name; /* in a map; else NULL */
    char *value;
    size_t line;
};

struct config_entry {
    char *key;
    size_t line;
    enum config_shape shape;
    VEC(struct config_item) items; /* none where the value is null */
};

struct config_file {
    VEC(struct config_entry) entries;
};

/* An error names the line, and quotes nothing. `out` must be freed in either case. */
MUST_USE struct error *config_file_read(const char *path, struct config_file *out);

void config_file_free(struct config_file *file);
