/* Names generated code that is no Java method. */
#pragma once

#include "runtime/hotspot/vm.h"

bool stub_name(const struct vm_view *view, const struct runtime_frame *frame,
               char out[RUNTIME_TEXT_BYTES]);
