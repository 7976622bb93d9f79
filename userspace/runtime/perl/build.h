/* Tells from its file which Perl this is, and how it is laid out. */
#pragma once

#include "runtime/perl/layout.h"
#include "runtime/runtime.h"
#include "runtime/thread_block.h"

/* A row of layouts.inc. */
struct perl_release {
    uint16_t version; /* 36 for 5.36 */
    struct perl_offsets walk;
    uint16_t main_values;  /* in an interpreter */
    uint16_t default_glob; /* likewise: *_ */
    uint16_t stash_name_count;

    /* Where a stash's name is in its body; 0 where it follows the stash's buckets. */
    uint16_t stash_in_body;
};

#define PERL_CATCHERS 3
#define PERL_CALLBACKS 2

struct perl_function {
    uint64_t address;
    uint64_t bytes;
};

/* A file's facts. Addresses are those in the file. */
struct __attribute__((may_alias)) perl_build {
    struct perl_release release;
    struct perl_function loop; /* runs ops until one has no next */
    struct perl_function main_runner;
    struct perl_function catchers[PERL_CATCHERS];   /* the ops that catch a `die` */
    struct perl_function callbacks[PERL_CALLBACKS]; /* by which they may call a sub */
    uint64_t first_interpreter;
    uint64_t interpreter_bytes;
    uint64_t op_names;

    /* A thread's interpreter is in a thread-local variable from 5.36, and under a key before. */
    uint64_t key;
    uint64_t context_offset;
    struct thread_block block;
};
_Static_assert(sizeof(struct perl_build) <= 8 * RUNTIME_FACTS_WORDS, "the facts fit");

static inline const struct perl_build *perl_build_of(const struct runtime_target *target)
{
    return (const struct perl_build *)target->file->facts;
}

MUST_USE struct error *perl_inspect(const struct elf_file *file, struct runtime_file *out);
