/* Leads to this library the calls that its exports do not catch.
 *
 * It exports only functions that every C library has. An export of mallocx would make a program
 * believe that it has jemalloc, and one of operator new would displace that of a library which
 * dlopen loads. And no export is seen by a library that is loaded with RTLD_DEEPBIND, nor by dlsym
 * with the C library's handle.
 *
 * So the symbol of each next definition is given the address of its interposer, and so is each
 * reference that the loader has bound already. The interposer calls that same definition, so every
 * lookup leads to the function that it would have found. */
#pragma once

#include "entries.h"

/* Runs once, after next_find_all. Where the system lets no symbol of a function change, and this
 * library does not export it, the function is taken out of `nexts`. */
void redirect_all(const word interposers[ENTRY_COUNT]);
