/* Finds a process's map of code, and checks the layout against what that leads to. */
#pragma once

#include "runtime/runtime.h"

struct error *dotnet_attach(const struct runtime_target *target, struct runtime_attachment *out);
void dotnet_forget(void *state);
