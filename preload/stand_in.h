/* Serves a function that this library exports and no other defines. A program gets there by a weak
 * reference, or through C++ code that dlopen has loaded into a C program. */
#pragma once

#include "entries.h"

word stand_in(word a, word b, word c, word d, enum entry entry);
