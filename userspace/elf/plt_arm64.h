/* Decodes the PLT stubs that linkers write for arm64. */
#pragma once

#include "elf/elf_file.h"

/* The GOT slot of the stub that holds `address` in the PLT section `plt`, or 0. */
uint64_t plt_arm64_got_slot(const struct elf_file *file, const GElf_Shdr *plt, uint64_t address);

bool plt_arm64_is_ifunc_relocation(uint32_t type);
