/* Names, lines and inlined calls of Go code, from the table that the Go runtime itself uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "elf/elf_file.h"
#include "symbolize/named_frames.h"

struct go_names;

/* Returns NULL, cheaply, where the file holds no Go code. `file` must outlive the result. */
struct go_names *go_names_open(const struct elf_file *file);
void go_names_free(struct go_names *names);

/* What the file loses for a layout that is not known, or NULL. `names` may be NULL. */
struct error *go_names_fault(const struct go_names *names, const struct elf_file *file);

/* Fills `frames` for a virtual address, the most deeply inlined first, and returns their number: 0
 * where it is not Go code. Their strings last until the next call. Rising addresses are quickest.
 */
size_t go_names_find(struct go_names *names, uint64_t address,
                     struct named_frame frames[NAMED_FRAMES_MAX]);
