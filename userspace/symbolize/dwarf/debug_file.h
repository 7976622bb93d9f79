/* The files that hold what was stripped from a binary. A candidate has to prove that it belongs. */
#pragma once

#include "elf/elf_file.h"

#define MINI_DEBUG_MAX_BYTES (64 * MIB)

/* Closes the descriptor too. Each `out` below starts zeroed, and has no sections where there is
 * no such file. */
#define AUTO_DEBUG_FILE AUTO(debug_file_close)
void debug_file_close(struct elf_file *file);

/* By build ID, or by .gnu_debuglink and its checksum. */
bool debug_file_open(const struct elf_file *binary, struct elf_file *out);

/* The file of .gnu_debugaltlink or .debug_sup, into which dwz moved what several files have in
 * common. */
bool debug_file_has_shared(const struct elf_file *file);
bool debug_file_open_shared(const struct elf_file *file, struct elf_file *out);

/* The symbol table that is packed into .gnu_debugdata. No such section is no error. */
MUST_USE struct error *debug_file_open_mini(const struct elf_file *binary, struct elf_file *out);
