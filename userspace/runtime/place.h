/* Finds the code of an interpreter's loop, among whose native calls a runtime places its frames. */
#pragma once

#include "runtime/runtime.h"

#define LOOP_MAX_RANGES 8

/* The loop's function and the parts that the compiler split off, by their addresses in the file. */
struct loop_code {
    struct {
        uint64_t start;
        uint64_t end;
    } ranges[LOOP_MAX_RANGES];
};

/* For `inspect`. Finds the parts in a stripped file too. */
void loop_code_find(const struct elf_file *file, const char *name, struct loop_code *out);

bool loop_code_holds(const struct loop_code *loop, uint64_t address);
