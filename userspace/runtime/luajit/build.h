/* What a file tells of the LuaJIT in it, or of another Lua. */
#pragma once

#include "runtime/luajit/layout.h"
#include "runtime/runtime.h"

/* The facts are a struct luajit_layout, with the file's addresses. */
struct error *luajit_build_inspect(const struct elf_file *file, struct runtime_file *out);
