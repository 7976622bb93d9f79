/* Tells which PHP a file holds, and so how its structures are laid out. */
#pragma once

#include "runtime/php/globals.h"
#include "runtime/place.h"

#define PHP_FREERS 3
#define PHP_SWITCHERS 2

/* The facts of a runtime_file. Addresses are the file's. */
struct PHP_VIEW php_build {
    struct php_layout layout;
    struct php_globals globals;
    struct loop_code loop;
    struct loop_code call_function;
    struct php_code freers[PHP_FREERS];       /* through which freeing a value runs PHP code */
    struct php_code switchers[PHP_SWITCHERS]; /* of fibers */
};

MUST_USE struct error *php_build_inspect(const struct elf_file *file, struct runtime_file *out);
