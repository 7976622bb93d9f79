/* Finds, from the machine code of exported functions, what a stripped CRuby does not name. */
#pragma once

#include "elf/elf_file.h"

#define RUBY_MAX_LOADS 4

struct ruby_range {
    uint64_t start;
    uint64_t bytes;
};

static inline bool ruby_range_holds(struct ruby_range range, uint64_t address)
{
    return address - range.start < range.bytes;
}

struct ruby_loop {
    struct ruby_range entry; /* vm_exec, which runs once for each call of Ruby code from C */
    struct ruby_range core;  /* vm_exec_core, which it calls to interpret; may be empty */
};

/* `vm_exec` is 0 where no symbol gives it. */
bool ruby_find_loop(const struct elf_file *file, uint64_t vm_exec, uint64_t rb_iseq_eval,
                    struct ruby_loop *out);

/* The loads by which rb_during_gc reaches its flag. The first is from an address in the file, and
 * each other at an offset from what the one before gave. The last two are from the VM and from the
 * collector's state. */
struct ruby_collector_path {
    uint64_t loads[RUBY_MAX_LOADS];
    uint32_t load_count; /* 0 where the code is of another form */
    uint32_t bit;
};

void ruby_find_collector(const struct elf_file *file, struct ruby_range rb_during_gc,
                         struct ruby_collector_path *out);
