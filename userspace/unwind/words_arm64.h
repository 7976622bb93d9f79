/* arm64 instructions that are recognised by their encoding. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/bytes.h"

#define INSTRUCTION_BYTES 4

#define ARM64_NOP 0xd503201f
#define ARM64_BTI_C 0xd503245f
#define ARM64_RET 0xd65f03c0
#define ARM64_SVC 0xd4000001
#define ARM64_MOV_X8(number) (0xd2800008 | (number) << 5)

/* 0, which is no instruction, outside `code`. */
static inline uint32_t arm64_word_at(struct span code, size_t position)
{
    uint32_t word = 0;

    if (position < code.len && code.len - position >= sizeof(word))
        memcpy(&word, code.data + position, sizeof(word));
    return word;
}
