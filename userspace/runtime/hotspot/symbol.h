/* Reads Symbols, which hold HotSpot's names. A long one is cut. */
#pragma once

#include "runtime/hotspot/vm.h"

#define SYMBOL_MAX_BYTES 1024

bool symbol_read(const struct vm_view *view, uint64_t address, char out[SYMBOL_MAX_BYTES]);

/* `pool` is a copy of a whole ConstantPool, which its entries follow. */
bool symbol_read_constant(const struct vm_view *view, const struct vm_object *pool, uint64_t index,
                          char out[SYMBOL_MAX_BYTES]);
