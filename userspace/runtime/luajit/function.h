/* A Lua function's prototype: its bytecode, and the lines and names that the compiler has kept. */
#pragma once

#include "base/cursor.h"
#include "runtime/luajit/heap.h"

#define LUAJIT_NAME_BYTES 128

struct luajit_function {
    uint64_t address;
    uint32_t mark;
    struct luajit_prototype prototype;
};

bool luajit_function_read(struct luajit_heap *heap, uint64_t address, struct luajit_function *out);

/* The one whose bytecode holds `pc`, or ends there. */
bool luajit_function_around(struct luajit_heap *heap, uint64_t pc, struct luajit_function *out);

/* How many of its instructions lie below `pc`; UINT32_MAX where that is outside its bytecode. */
uint32_t luajit_function_position(const struct luajit_function *function, uint64_t pc);

/* The line of the instruction that ends at `position`, or 0. */
uint32_t luajit_function_line(struct luajit_heap *heap, const struct luajit_function *function,
                              uint32_t position);

bool luajit_function_calls(struct luajit_heap *heap, const struct luajit_function *function);

bool luajit_function_upvalue_name(struct luajit_heap *heap, const struct luajit_function *function,
                                  uint32_t index, char out[LUAJIT_NAME_BYTES]);

/* Calls `visit` for each function that is defined directly inside this one, with the name that the
 * definition gives it: "" for none, and NULL where the bytecode does not tell. */
void luajit_function_each_child(struct luajit_heap *heap, const struct luajit_function *function,
                                void (*visit)(void *context, uint64_t child, const char *name),
                                void *context);
