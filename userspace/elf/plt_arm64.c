#include "elf/plt_arm64.h"

#define INSTRUCTION_BYTES 4
#define STUB_MAX_INSTRUCTIONS 6

#define BTI_C 0xd503245f
#define IS_ADRP_X16(word) (((word)&0x9f00001f) == 0x90000010)
#define IS_LDR_X17_FROM_X16(word) (((word)&0xffc003ff) == 0xf9400211)

static uint32_t word_at(const struct elf_file *file, const GElf_Shdr *plt, uint64_t position)
{
    uint32_t word = 0;

    if (position < plt->sh_size)
        elf_file_read(file, plt->sh_offset + position, &word, sizeof(word));
    return word;
}

static uint64_t adrp_target(uint32_t word, uint64_t address)
{
    uint64_t pages = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3);
    uint64_t sign = 1 << 20;

    return ((address >> 12) + (pages ^ sign) - sign) << 12;
}

/* A stub has 16 bytes, or 24 with a landing pad or a signature check. Each has one adrp, which only
 * the landing pad precedes. The header's slot has no relocation, so it gets no name. */
uint64_t plt_arm64_got_slot(const struct elf_file *file, const GElf_Shdr *plt, uint64_t address)
{
    uint64_t position = (address - plt->sh_addr) / INSTRUCTION_BYTES * INSTRUCTION_BYTES;

    if (word_at(file, plt, position) == BTI_C)
        position += INSTRUCTION_BYTES;
    for (int i = 0; i < STUB_MAX_INSTRUCTIONS; i++, position -= INSTRUCTION_BYTES) {
        uint32_t first = word_at(file, plt, position);
        uint32_t second = word_at(file, plt, position + INSTRUCTION_BYTES);

        if (IS_ADRP_X16(first) && IS_LDR_X17_FROM_X16(second))
            return adrp_target(first, plt->sh_addr + position) +
                   (second >> 10 & 0xfff) * sizeof(uint64_t);
    }
    return 0;
}

bool plt_arm64_is_ifunc_relocation(uint32_t type)
{
    return type == R_AARCH64_IRELATIVE;
}
