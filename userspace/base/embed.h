/* Puts a file into the program. At the top level of a C file:
 *
 *     EMBED(page_style, "viewer/assets/style.css");
 *     EMBED(page_script, "viewer.js");
 *
 * gives `struct span page_style(void)`, whose bytes are followed by a NUL. A path starts at
 * userspace/ and lies in a folder named assets, so that make knows it. "viewer.js" is all of
 * viewer/assets' modules as one script: see scripts/join-modules. */
#pragma once

#include "base/bytes.h"

#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata." #name ", \"a\"\n"                                              \
            ".globl " #name "_start, " #name "_end\n"                                              \
            ".hidden " #name "_start, " #name "_end\n" #name "_start:\n"                           \
            ".incbin \"" path "\"\n" #name "_end:\n"                                               \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const uint8_t name##_start[], name##_end[];                                             \
    static inline struct span name(void)                                                           \
    {                                                                                              \
        return (struct span){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start};       \
    }                                                                                              \
    _Static_assert(1, "a semicolon follows")
