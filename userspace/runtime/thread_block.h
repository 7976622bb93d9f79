/* Finds a file's thread-local variables in a process, by any model of access, with glibc or musl.
 * The walker then reads one with bpf/runtime/thread_local.h. */
#pragma once

#include "abi/thread_local.h"
#include "runtime/runtime.h"

/* From the worst to the best for a reader. */
enum thread_block_model {
    THREAD_BLOCK_NONE,
    THREAD_BLOCK_MODULE,     /* the slot holds the file's number in each thread's vector */
    THREAD_BLOCK_DESCRIPTOR, /* the slot is a TLSDESC, which holds a distance or a number */
    THREAD_BLOCK_OFFSET,     /* the slot holds a variable's distance from the thread pointer */
    THREAD_BLOCK_FIXED,      /* a program's block is at a distance that its file decides */
};

/* How to find the block of a file's thread-local variables. It belongs in the file's facts. */
struct thread_block {
    uint64_t slot;  /* the address in the file of what the dynamic linker fills in */
    int64_t offset; /* of the slot's variable in the block; or the fixed distance */
    uint8_t model;  /* enum thread_block_model */
    uint8_t is_musl;
};

/* For `inspect`. Returns false where the file has no thread-local variables. */
bool thread_block_find(const struct elf_file *file, struct thread_block *out);

/* For `attach`. `offset` is the variable's in the block, which is its symbol's value. Returns false
 * until the dynamic linker has relocated the file. */
bool thread_block_locate(const struct thread_block *block, const struct runtime_target *target,
                         uint64_t offset, struct thread_local *out);
