/* Searches debug information for a function that was inlined. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

/* Whether `accepts` takes the symbol, or else the full name, of one whose own short name is a part
 * of `word`. It gives up after some millions of entries. */
bool inlined_search(Dwarf *dwarf, const char *word,
                    bool (*accepts)(const char *name, const char *word));
