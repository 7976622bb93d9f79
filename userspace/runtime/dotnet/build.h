/* Which CoreCLR a file holds, and where that keeps what is read. */
#pragma once

#include "runtime/dotnet/layout.h"
#include "runtime/runtime.h"

struct __attribute__((may_alias)) dotnet_facts {
    uint64_t globals; /* the address of g_dacTable, which the runtime fills in as it starts */
    uint32_t major;
    struct dotnet_offsets offsets;
};
_Static_assert(sizeof(struct dotnet_facts) <= RUNTIME_FACTS_WORDS * 8, "they fit");

struct error *dotnet_inspect(const struct elf_file *file, struct runtime_file *out);
