/* From a place in the JIT compiler's code to one in the method's intermediate language (IL). */
#pragma once

#include "runtime/memory.h"

/* For code that the compiler added, such as a prologue, and where nothing is recorded. */
#define IL_OFFSET_UNKNOWN UINT32_MAX

/* `debug_info` is from the code's header, and `major` the version of .NET. */
uint32_t dotnet_il_offset(struct target_memory *memory, uint32_t major, uint64_t debug_info,
                          uint64_t native_offset);
