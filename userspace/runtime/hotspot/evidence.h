/* What the walk takes for granted and HotSpot's tables do not say, checked against the code that
 * the JVM has generated and the state of its heaps. Each error says what was not as expected. */
#pragma once

#include "runtime/hotspot/generated.h"

/* The slots and registers of an interpreted frame. It adds what it finds to the layout. */
MUST_USE struct error *evidence_of_interpreter(const struct interpreter_code *code, struct vm *vm);

/* Where the call from native code keeps its caller's registers. */
MUST_USE struct error *evidence_of_call_stub(const struct vm_view *view);

/* How a heap's map of segments leads from an address to its blob. */
MUST_USE struct error *evidence_of_code_heap(const struct vm_view *view);

/* Whether each heap's `allocator` has the number of its next free segment. */
bool evidence_of_allocators(const struct vm_view *view);

/* Whether an nmethod's prologue makes a frame of the size that the walk has stepped over. */
bool evidence_of_frame_size(const struct vm_view *view, const struct vm_object *code);
