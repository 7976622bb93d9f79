/* Prints an annotation to stdout. Shares are of the samples that have the function in them. */
#pragma once

#include "cli/commands/annotate/code.h"
#include "cli/commands/annotate/source.h"

struct annotation_page {
    const struct profile *profile;
    size_t value; /* the index of the sample type */
    const struct annotation *annotation;
    struct source_texts *sources;
    bool shows_all; /* otherwise, only what is near a sample */
    bool has_colour;
};

/* The heading and the source lines. */
void annotation_print_source(const struct annotation_page *page);
void annotation_print_code(const struct annotation_page *page, const struct code_listing *listing);
