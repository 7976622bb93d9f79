/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* CoreCLR's structs, as far as they are read, and the frames that its walker makes. The structs
 * here are alike in .NET 8 to 10; struct dotnet_offsets has what is not. */
#pragma once

#include "abi/runtime.h"
#include "arch/arch.h"

/* The map from an address to its section is a tree of five levels, with 256 pointers in a node. A
 * leaf is a list of fragments. The lowest bit of any pointer in it is a flag. */
#define DOTNET_MAP_LEVELS 5
#define DOTNET_MAP_LEVEL_BITS 8
#define DOTNET_MAP_LEAF_BITS 17
#define DOTNET_MAP_POINTER_MASK (~1ULL)
#define DOTNET_MAX_FRAGMENTS 32

struct dotnet_fragment {
    uint64_t next;
    uint64_t begin;
    uint64_t end;
    uint64_t section;
};

enum dotnet_section_flag {
    DOTNET_SECTION_COLLECTIBLE = 1, /* its code can be freed, and its addresses used again */
    DOTNET_SECTION_CODE_HEAP = 2,
    DOTNET_SECTION_STUBS = 4,
};

/* RangeSection: a heap of the JIT compiler's code, a block of stubs, or a ReadyToRun image. */
struct dotnet_section {
    uint64_t begin;
    uint64_t end;
    uint32_t flags;
    uint32_t padding;
    uint64_t manager;
    uint64_t module; /* of an image */
    uint64_t heap;
};

/* HeapList */
struct dotnet_heap {
    uint64_t next;
    uint64_t allocator;
    uint64_t start;
    uint64_t end;
    uint64_t map_base;
    uint64_t nibble_map;
};

/* RUNTIME_FUNCTION: a method's body, or one of its exception handlers. It counts from the
 * beginning of its section. */
struct dotnet_function {
    uint32_t begin;
#if !ARCH_HAS_LINK_REGISTER
    uint32_t end;
#endif
    uint32_t unwind_info;
};

/* RealCodeHeader. The word before a method's code points to it; before a stub, that is a number. */
#define DOTNET_LAST_STUB_KIND 15

struct dotnet_code_header {
    uint64_t debug_info;
    uint64_t exception_info;
    uint64_t gc_info;
    uint64_t method;
    uint32_t function_count;
    struct dotnet_function first_function;
};

/* The start of ReadyToRunInfo. */
struct dotnet_image_info {
    uint64_t module;
    uint64_t manifest;
    uint64_t header;
    uint64_t is_component;
    uint64_t composite_image;
    uint64_t composite_info; /* itself, where the image has one assembly */
    uint64_t component[4];
    uint64_t functions;
    uint32_t function_count;
    uint32_t padding;
    uint64_t cold_parts;
    uint32_t cold_part_count;
    uint32_t more_padding;
};

/* The start of MethodDesc. Those of one type follow a chunk's header. */
struct dotnet_method {
    uint16_t token_low;
    uint8_t chunk_index;
    uint8_t entry_flags;
    uint16_t slot;
    uint16_t flags;
};

#define DOTNET_METHOD_ALIGNMENT 8
#define DOTNET_TOKEN_LOW_BITS 12
#define DOTNET_METHOD_CLASS_MASK 7
#define DOTNET_METHOD_IS_DYNAMIC 7 /* it has a name, and no metadata */

/* MethodDescChunk */
struct dotnet_chunk {
    uint64_t type;
    uint64_t next;
    uint8_t size;
    uint8_t count;
    uint16_t token_high;
    uint32_t padding;
};

#define DOTNET_TYPE_TOKEN 8     /* in MethodTable */
#define DOTNET_TYPE_MODULE 24   /* likewise */
#define DOTNET_ASSEMBLY_IMAGE 8 /* in PEAssembly; 0 where the program has emitted it */

/* PEImageLayout */
struct dotnet_image_layout {
    uint64_t virtual_table;
    uint64_t base;
    uint32_t size;
    uint32_t flags;
};

#define DOTNET_IMAGE_IS_MAPPED 1 /* by sections, and not as its file is laid out */

#define PE_HEADER_POINTER 0x3c
#define PE_TIME_STAMP 8 /* in that header; compilers put a hash of the contents there */

struct dotnet_offsets {
    uint32_t module_name;
    uint32_t module_assembly;
    uint32_t module_image_info;
    uint32_t image_layout;    /* in PEImage */
    uint32_t entry_point_map; /* in ReadyToRunInfo */
    uint32_t dynamic_name;    /* in DynamicMethodDesc */
};

struct dotnet_layout {
    uint64_t section_map;
    struct dotnet_offsets offsets;

    /* The cache of a walk in userspace, or 0. It is an address of ours. */
    uint64_t own_sites;
};
_Static_assert(sizeof(struct dotnet_layout) <= RUNTIME_LAYOUT_WORDS * 8, "it fits");

enum dotnet_frame_kind {
    DOTNET_NO_FRAME,
    DOTNET_COMPILED,    /* `object` is the start of its code, and `detail` an offset from there */
    DOTNET_COLLECTIBLE, /* likewise, and `check` is its method's fingerprint */
    DOTNET_LOOKED_UP_LATE, /* likewise, but that was taken a while after the sample */
    DOTNET_PRECOMPILED,    /* `object` is its section, and `detail` the index of its function */
    DOTNET_STUB,
};

INLINE uint64_t dotnet_chunk_of(uint64_t address, const struct dotnet_method *method)
{
    return address - (uint64_t)method->chunk_index * DOTNET_METHOD_ALIGNMENT -
           sizeof(struct dotnet_chunk);
}

/* Its row in the metadata's table of methods. */
INLINE uint32_t dotnet_method_row(const struct dotnet_method *method,
                                  const struct dotnet_chunk *chunk)
{
    const uint32_t mask = (1 << DOTNET_TOKEN_LOW_BITS) - 1;

    return (chunk->token_high & mask) << DOTNET_TOKEN_LOW_BITS | (method->token_low & mask);
}

INLINE bool dotnet_is_dynamic(const struct dotnet_method *method)
{
    return (method->flags & DOTNET_METHOD_CLASS_MASK) == DOTNET_METHOD_IS_DYNAMIC;
}
