/* Sizes in bytes, as people write them. */
#pragma once

#include "base/error.h"

/* Takes "4096", "500M" and "1.5 GiB". "G", "GB", "Gi" and "GiB" are all 2^30 bytes. */
MUST_USE struct error *size_parse(const char *text, double *bytes);
