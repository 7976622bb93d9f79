/* Finds the Go runtime's function table in a file, and the runtime's `moduledata`, which has the
 * addresses that the table's entries count from. No symbol of a stripped file leads to that; it is
 * known by its first two words, which point into the table. Its other fields move between releases
 * under the same magic number, so none is taken by its place. */
#pragma once

#include "elf/elf_file.h"

/* The table's header. Its offsets count from its own address. */
struct go_header {
    uint32_t magic;
    uint16_t padding;
    uint8_t instruction_bytes;
    uint8_t pointer_bytes;
    uint64_t function_count;
    uint64_t file_count;
    uint64_t unused;
    uint64_t names_offset;
    uint64_t units_offset;
    uint64_t files_offset;
    uint64_t values_offset;
    uint64_t functions_offset;
};

#define GO_MAGIC_1_18 0xfffffff0
#define GO_MAGIC_1_20 0xfffffff1

/* About twice as many as lead up to the last field that matters. */
#define GO_MODULE_WORDS 96

struct go_module {
    struct go_header header;
    uint64_t header_address;
    uint64_t text_address;
    uint64_t words[GO_MODULE_WORDS]; /* of `moduledata`, relocated */
};

/* Whether Go's linker had a hand in the file. Reads little. */
bool go_module_is_present(const struct elf_file *file);

/* False where there is no 64-bit table of Go 1.18 or later, or `moduledata` disagrees with it. */
bool go_module_find(const struct elf_file *file, struct go_module *out);
