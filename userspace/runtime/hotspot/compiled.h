/* Names a place in compiled code: the method, and those that were inlined there. */
#pragma once

#include "runtime/hotspot/vm.h"

bool compiled_name(const struct vm_view *view, const struct runtime_frame *frame,
                   struct runtime_names *out);
