/* Corrects the rules of libgcc's functions that hand an exception to its handler. */
#pragma once

#include "unwind/canvas.h"

void libgcc_correct_rules(const struct machine_code *region);
