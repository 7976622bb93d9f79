/* Tells which PHP a file holds, and so how its structures are laid out. */
#pragma once

#include "runtime/php/layout.h"
#include "runtime/place.h"

/* The facts of a runtime_file. Addresses are the file's. */
struct PHP_VIEW php_build {
    struct php_layout layout;
    struct loop_code loop;
};

MUST_USE struct error *php_build_inspect(const struct elf_file *file, struct runtime_file *out);
