/* The length of an x86-64 instruction from the opcode maps that new ones are added to. Their form
 * is regular, so it holds for instructions that no disassembler knows yet. */
#pragma once

#include "base/bytes.h"

/* 0 where `code` does not begin with a whole instruction of such a map. */
size_t x86_length(struct span code);
