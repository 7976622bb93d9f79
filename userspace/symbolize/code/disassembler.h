/* Decodes x86-64 and arm64 code with Capstone 4 or 5, which is loaded on first use. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"

struct instruction {
    size_t len;
    uint64_t target; /* of a direct call or jump; or 0 */
    char text[208];
};

struct disassembler;

#define AUTO_DISASSEMBLER AUTO(disassembler_release)

/* `machine` is an ELF one. `*out` needs releasing whatever the result. */
MUST_USE struct error *disassembler_open(uint32_t machine, struct disassembler **out);
void disassembler_release(struct disassembler **disassembler);

/* Decodes the first instruction of `code`, which is not empty. False where it knows none such. */
bool disassembler_decode(struct disassembler *disassembler, struct span code, uint64_t address,
                         struct instruction *out);
