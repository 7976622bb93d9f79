/* Reads V8's objects, which may be moving. Each is taken by its tagged pointer. */
#pragma once

#include "runtime/v8/facts.h"
#include "runtime/v8/frames.h"

#define V8_NOT_AN_OBJECT UINT32_MAX

/* The bits of a string's instance type. */
#define V8_STRING_REPRESENTATION 7
#define V8_STRING_IS_ONE_BYTE 8
#define V8_STRING_IS_UNCACHED 16
enum {
    V8_STRING_SEQUENTIAL,
    V8_STRING_CONS,
    V8_STRING_EXTERNAL,
    V8_STRING_SLICED,
    V8_STRING_THIN = 5
};

struct v8_heap {
    const struct v8_facts *facts;
    struct target_memory *memory;
};

/* The instance type. An object that was moved has no map in its old place. */
uint32_t v8_type(const struct v8_heap *heap, uint64_t object);

/* These give 0 where the read fails. */
uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset);
uint64_t v8_typed_field(const struct v8_heap *heap, uint64_t object, uint64_t offset,
                        uint32_t type);
uint64_t v8_element(const struct v8_heap *heap, uint64_t array, uint64_t index);

/* A small integer, or -1 for anything else. */
int32_t v8_smi(uint64_t word);

/* The caller frees the contents of a ByteArray or a BytecodeArray. NULL if it is none. */
uint8_t *v8_read_bytes(const struct v8_heap *heap, uint64_t array, size_t *len);

/* -1 if it is no string. */
int32_t v8_string_length(const struct v8_heap *heap, uint64_t string);

/* Characters that lie side by side. */
struct v8_run {
    uint64_t address;
    uint32_t count;
    uint32_t width;
};

/* Returns false unless the string has characters, all in one run. */
bool v8_string_run(const struct v8_heap *heap, uint64_t string, struct v8_run *out);

/* UTF-16 units of a string of any representation. */
bool v8_string_units(const struct v8_heap *heap, uint64_t string, uint32_t start, uint32_t count,
                     uint16_t *out);

/* As UTF-8, cut to fit. */
bool v8_string_text(const struct v8_heap *heap, uint64_t string, char out[RUNTIME_TEXT_BYTES]);
