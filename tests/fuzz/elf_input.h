/* ELF files as pieces: the first is a stack, and the others lie at their offsets. */
#pragma once

#include "base/u64_list.h"
#include "pieces.h"

/* The file's descriptor, which is borrowed. */
int elf_input_file(const struct pieces *pieces);

/* Sorted file offsets, spread over the code. */
void elf_input_offsets(int fd, struct u64_list *out);

/* Names them with the worker's job, and requires that its parent takes the reply. */
void elf_input_name(int fd, bool reads_dwarf);

/* Builds a table of the code, requires that the parent takes it, and walks by it. */
void elf_input_unwind(int fd, struct span stack);

/* Writes a seed of a whole file. */
void elf_seed_whole(const char *path, struct span content);

/* Cuts a large file's code down to a window, and writes a seed of only what `use` then reads. */
#define ELF_WINDOW_BYTES (8 * KIB)
void elf_seed_window(struct span content, uint64_t window_offset, void (*use)(int fd));

/* The bounds of a sound file's code, as file offsets, and the offset of its entry point. */
struct elf_code {
    uint64_t start, end, entry;
};

struct elf_code elf_seed_code(struct span content);
