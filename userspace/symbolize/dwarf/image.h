/* Shows libdw a set of sections that we chose and loaded.
 *
 * Given a file, libdw inflates all of its debug sections, knows no zstd before 0.189, and opens
 * dwz and .dwo files by path. Given an image it does none of that. */
#pragma once

#include <elfutils/libdw.h>

#include "elf/section_reader.h"

#define DEBUG_SECTION_MAX_INFLATED_BYTES (1024 * MIB)

#define DEBUG_SECTIONS(X)                                                                          \
    X(INFO, "info")                                                                                \
    X(ABBREV, "abbrev")                                                                            \
    X(STR, "str")                                                                                  \
    X(STR_OFFSETS, "str_offsets")                                                                  \
    X(LINE_STR, "line_str")                                                                        \
    X(ADDR, "addr")                                                                                \
    X(RANGES, "ranges")                                                                            \
    X(RNGLISTS, "rnglists")

enum debug_section {
#define X(id, name) DEBUG_##id,
    DEBUG_SECTIONS(X)
#undef X
    DEBUG_SECTION_COUNT
};

/* A zeroed one is empty. */
struct debug_image {
    struct span sections[DEBUG_SECTION_COUNT]; /* may be narrowed or borrowed until it begins */
    struct span mappings[DEBUG_SECTION_COUNT];
    bool is_file_backed[DEBUG_SECTION_COUNT];
    void *headers;
    Elf *elf;
    Dwarf *dwarf;
};

#define AUTO_DEBUG_IMAGE AUTO(debug_image_close)

/* Finds .debug_NAME or .zdebug_NAME, followed by `suffix`. May return NULL. */
const GElf_Shdr *debug_section_find(const struct elf_file *file, const char *name,
                                    const char *suffix);

/* Makes a section of zeroes, which cost memory only once they are written. NULL if too large. */
uint8_t *debug_image_reserve(struct debug_image *image, enum debug_section id, uint64_t len);

/* Loads each section that `file` has and the image still lacks. */
MUST_USE struct error *debug_image_load(struct debug_image *image, const struct elf_file *file,
                                        const char *suffix);

/* Sets `dwarf`. */
MUST_USE struct error *debug_image_begin(struct debug_image *image);

/* Gives back the pages that can be read from the file again. */
void debug_image_shed(const struct debug_image *image);

void debug_image_close(struct debug_image *image);

/* Reads the length that starts a unit, and gives the size of the offsets in it. */
uint64_t debug_take_length(struct cursor *cursor, unsigned *offset_bytes);
uint64_t debug_take_number(struct cursor *cursor, unsigned bytes);

/* Linkers leave the debug information of code that they dropped, at one of these addresses. */
static inline bool debug_is_discarded(uint64_t start)
{
    return start <= 1 || start >= UINT64_MAX - 1;
}
