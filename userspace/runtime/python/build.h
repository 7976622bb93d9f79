/* Tells from its file which CPython this is, and how it is laid out. */
#pragma once

#include "runtime/place.h"
#include "runtime/python/layout.h"
#include "runtime/runtime.h"

/* Offsets for the search for a qualified name, and all 0 from 3.11. */
struct python_scope_offsets {
    uint16_t code_flags;
    uint16_t code_bytecode;
    uint16_t code_constants;
    uint16_t function_code;
    uint16_t function_closure;
    uint16_t function_dict;
    uint16_t function_qualname;
    uint16_t function_bytes;
    uint16_t type_flags;
    uint16_t type_dict;
    uint16_t type_dict_offset;
    uint16_t dict_keys;
    uint16_t tuple_items;
};

/* A row of layouts.inc. */
struct python_release {
    uint8_t minor;
    uint8_t is_free_threaded; /* no bool: the worker may send any byte */
    uint8_t fence_owner;
    uint8_t has_cframe;
    uint8_t string_kind_bit;
    uint8_t string_compact_bit;
    uint8_t string_ascii_bit;
    uint16_t frame_object_bytes; /* or 0, where a frame's offsets are published */
    struct python_offsets offsets;
    struct python_scope_offsets scopes;
    struct python_offsets published; /* where _Py_DebugOffsets has the offset, or 0 */
};

/* Of built-in type objects, in the file. */
struct python_type_addresses {
    uint64_t code;
    uint64_t frame;
    uint64_t string;
    uint64_t bytes;
};

/* A file's facts. */
struct __attribute__((may_alias)) python_build {
    struct python_release release; /* with the published offsets filled in */
    uint64_t runtime_address;
    uint64_t runtime_bytes;
    struct python_type_addresses types;
    struct loop_code loop;
};
_Static_assert(sizeof(struct python_build) <= 8 * RUNTIME_FACTS_WORDS, "the facts fit");

static inline const struct python_build *python_build_of(const struct runtime_target *target)
{
    return (const struct python_build *)target->file->facts;
}

static inline struct python_statics python_statics_of(const struct python_build *build,
                                                      uint64_t load_bias)
{
    return (struct python_statics){load_bias + build->runtime_address, build->runtime_bytes};
}

MUST_USE struct error *python_inspect(const struct elf_file *file, struct runtime_file *out);

/* Fills in what needs no process. Fails where the offsets do not suit the walker. */
MUST_USE struct error *python_build_layout(const struct python_build *build, uint64_t load_bias,
                                           struct python_layout *out);
