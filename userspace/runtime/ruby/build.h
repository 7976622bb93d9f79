/* What a file tells of the CRuby in it, and what differs between releases. */
#pragma once

#include "runtime/ruby/code.h"
#include "runtime/thread_block.h"

/* Where a class keeps its name, and a singleton class its object. */
enum ruby_class_style {
    RUBY_CLASS_HAS_TABLE,   /* among hidden instance variables, in a hash table */
    RUBY_CLASS_HAS_SHAPE,   /* likewise, in an array that its shape describes */
    RUBY_CLASS_HAS_MEMBERS, /* in members of its own */
};

/* The numbers are offsets, unless they say otherwise. */
struct ruby_release {
    uint8_t major;
    uint8_t minor;
    uint8_t frame_bytes;
    uint8_t context_machine;
    uint8_t thread_context;
    uint8_t body_lines;
    uint8_t body_method; /* of the iseq of the enclosing method or file */
    enum ruby_class_style class_style;
    uint8_t page_bits;      /* a page of the heap has 2 to the power of this many bytes */
    uint8_t page_start;     /* of the address of its first slot, in its record */
    bool has_small_slots;   /* objects have 40 bytes, and a body's first line is a Fixnum */
    bool advances_pc_later; /* an instruction that calls nothing moves the pc when it is done */
};

/* The facts of a file. Addresses are the file's own. */
struct ruby_build {
    uint32_t major;
    uint32_t minor;
    struct thread_block thread_block;
    uint64_t context_slots; /* their offset in that block */
    uint64_t context_slot_count;
    struct ruby_range engine;
    struct ruby_range data;
    struct ruby_loop loop;
    struct ruby_collector_path collector;
    uint64_t vm_pointer;    /* or 0 */
    uint64_t complex_class; /* rb_cComplex, one of the last things that Ruby sets up */
};

struct error *ruby_inspect(const struct elf_file *file, struct runtime_file *out);

/* NULL for a version that is not known. */
const struct ruby_release *ruby_release_of(const struct ruby_build *build);

static inline const struct ruby_build *ruby_build_of(const struct runtime_target *target)
{
    return (const struct ruby_build *)target->file->facts;
}
