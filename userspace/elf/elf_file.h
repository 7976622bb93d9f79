/* An ELF file's layout, and bounded reads from it.
 *
 * libelf reads the headers. Tables are streamed through a small buffer and nothing is mapped, so a
 * huge file costs no memory and one that is cut short meanwhile raises no SIGBUS. */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/cursor.h"
#include "base/error.h"

#define ELF_NAME_MAX_BYTES 4096
#define ELF_BUILD_ID_MAX_BYTES 64
#define ELF_BUILD_ID_TEXT_BYTES (2 * ELF_BUILD_ID_MAX_BYTES + 1)

struct elf_file {
    int fd;             /* borrowed */
    struct bytes image; /* stands in for `fd` in a file that exists only in memory */
    Elf *elf;
    uint64_t size_bytes;
    bool is_64_bit;
    bool is_debug_only; /* it describes code that it does not hold */
    bool lost_sections; /* the header promises some that cannot be read */
    uint16_t machine;
    uint64_t entry_address;
    size_t section_names;    /* index in `sections` */
    struct bytes name_cache; /* the start of that section */
    VEC(GElf_Phdr) segments;
    VEC(GElf_Shdr) sections; /* empty where the headers are gone or unreadable */
};

struct elf_range {
    uint64_t offset;
    uint64_t size_bytes;
};

/* Reads a table of fixed-size entries from first to last. Set the first three members. */
struct elf_stream {
    const struct elf_file *file;
    struct elf_range left;
    size_t entry_bytes;
    struct cursor buffered;
    uint8_t buffer[32 * KIB];
};

#define AUTO_ELF_FILE AUTO(elf_file_close)

/* `file` needs closing whatever the result. */
MUST_USE struct error *elf_file_open(int fd, struct elf_file *file);

/* These two leave out the segments, which debug files need not have. The second takes `image`. */
MUST_USE struct error *elf_file_open_sections(int fd, struct elf_file *file);
MUST_USE struct error *elf_file_open_image(struct bytes *image, struct elf_file *file);
void elf_file_close(struct elf_file *file);

/* Returns how many bytes there were. */
size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t len);

/* Gives "" for an index outside the table, and cuts a string that is too long. */
void elf_file_string(const struct elf_file *file, struct elf_range table, uint64_t index,
                     char out[ELF_NAME_MAX_BYTES]);

bool elf_file_holds(const struct elf_file *file, struct elf_range range);

/* For a debug-only file, `offset` is one in the binary that it describes. */
bool elf_file_offset_to_address(const struct elf_file *file, uint64_t offset, uint64_t *address);

/* The bytes from `address` to the end of its segment. Empty where nothing is loaded there. */
struct elf_range elf_file_range_at(const struct elf_file *file, uint64_t address);

/* Empty where there is no such section. */
struct elf_range elf_file_section_range(const struct elf_file *file, size_t section);
void elf_file_section_name(const struct elf_file *file, const GElf_Shdr *section,
                           char out[ELF_NAME_MAX_BYTES]);

/* The first section of that name that has bytes in the file, or NULL. */
const GElf_Shdr *elf_file_find_section(const struct elf_file *file, const char *name);

/* The GNU build ID in lower-case hex, or "". */
void elf_file_build_id(const struct elf_file *file, char out[ELF_BUILD_ID_TEXT_BYTES]);
void elf_notes_build_id(struct span notes, size_t alignment, char out[ELF_BUILD_ID_TEXT_BYTES]);

bool elf_stream_next(struct elf_stream *stream, struct cursor *entry);
