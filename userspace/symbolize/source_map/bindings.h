/* Finds the identifiers from which functions get their names.
 *
 * A map gives the original of an identifier, and an engine gives the position of a function's
 * parameters. The few tokens between the two show whether they belong together. */
#pragma once

#include "symbolize/source_map/script_text.h"

enum binding_kind {
    BINDS_NOTHING,
    BINDS_FUNCTION,
    BINDS_CLASS,
};

/* For the identifier at `position`. A function's parameters start from `*first` to `*last`. */
enum binding_kind binding_at(const struct script_text *script, size_t position, uint32_t *first,
                             uint32_t *last);

/* Where the identifier at `position` ends. That is `position` where there is none. */
size_t binding_name_end(const struct script_text *script, size_t position);
