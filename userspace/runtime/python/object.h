/* Reads CPython's objects from a process that keeps running. */
#pragma once

#include "runtime/python/build.h"

#define PYTHON_OBJECT_HEAD_BYTES 192

enum python_type {
    PYTHON_TYPE_CODE,
    PYTHON_TYPE_STRING,
    PYTHON_TYPE_BYTES,
    PYTHON_TYPE_COUNT,
};

/* Where a process's built-in types have been met, or 0. They never move. */
struct python_types {
    uint64_t addresses[PYTHON_TYPE_COUNT];
};

struct python_reader {
    struct target_memory *memory;
    const struct python_release *release;
    struct python_types *types;
};

/* The start of an object, taken in one read. */
struct python_object {
    uint8_t bytes[PYTHON_OBJECT_HEAD_BYTES];
    size_t len;
};

/* Reads `len` bytes. Returns false unless the object is alive and of just this type. */
bool python_read_object(const struct python_reader *reader, uint64_t address, size_t len,
                        enum python_type type, struct python_object *out);

/* 0 for a member that lies past what was read. */
uint64_t python_member(const struct python_object *object, size_t offset, size_t size);

/* `print` is optional, and gets what the walker makes of the same string. */
bool python_read_string(const struct python_reader *reader, uint64_t address,
                        char out[RUNTIME_TEXT_BYTES], uint64_t *print);

/* The contents of a `bytes` object, which the caller frees. Returns false for one over 256 KiB. */
bool python_read_bytes(const struct python_reader *reader, uint64_t address, struct bytes *out);
