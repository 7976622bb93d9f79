/* A method's name from its metadata, as in `Shop.Shelf<T>+Row.Pick<U>(ref long, U[])`. */
#pragma once

#include "runtime/dotnet/metadata.h"
#include "runtime/runtime.h"

/* Takes the rows of a type and a method. Returns false unless that is a method of that type. */
bool dotnet_method_name(struct metadata_view view, uint32_t type, uint32_t method,
                        char out[RUNTIME_TEXT_BYTES]);
