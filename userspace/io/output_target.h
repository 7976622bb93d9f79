/* Finds what an output path stands for, and whether it is safe to write there. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

enum output_kind {
    OUTPUT_NEW,        /* nothing has the name yet */
    OUTPUT_REGULAR,    /* a file to replace */
    OUTPUT_SPECIAL,    /* a device or a FIFO */
    OUTPUT_DESCRIPTOR, /* one of our own */
};

struct output_target {
    enum output_kind kind;
    int descriptor; /* borrowed; of OUTPUT_DESCRIPTOR */
    int folder_fd;  /* with `name`, the place behind any symlinks */
    char *name;
    struct stat status; /* of what is there */
    uid_t owner;        /* whom the output is for */
    gid_t group;
};

/* The caller frees `target`, also after a failure. */
MUST_USE struct error *output_target_find(const char *path, struct output_target *target);
void output_target_free(struct output_target *target);

/* Whether what is there belongs neither to root nor to the output's owner. */
bool output_target_is_strangers(const struct output_target *target);
