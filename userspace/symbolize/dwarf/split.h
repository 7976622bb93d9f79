/* Split DWARF: a skeleton unit in the binary, whose entries are in a .dwo file or a .dwp package.
 */
#pragma once

#include "symbolize/dwarf/image.h"

/* Makes `image` hold the unit that belongs to `skeleton`, and sets `root`. The image borrows from
 * `outer`, the skeleton's. Returns false where no file has that unit. */
bool split_unit_open(const struct debug_image *outer, Dwarf_Die *skeleton,
                     struct debug_image *image, Dwarf_Die *root);

bool split_unit_is_skeleton(Dwarf_Die *unit);
