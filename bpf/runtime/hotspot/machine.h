/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Picks what the walk knows of an architecture. Each header defines the following.
 *
 *   HOTSPOT_BCP_REGISTER         the interpreter's address of its bytecode, by DWARF number
 *   HOTSPOT_THREAD_REGISTER      the JavaThread, in generated code
 *   CALL_STUB_SAVED_EXTRA        how far below its frame pointer the call stub keeps
 *                                ARCH_EXTRA_REGISTER
 *   THREAD_VALUES_OFFSET         of glibc's values of pthread_setspecific, from the thread pointer
 *   hotspot_machine_begin        runs once for each sample
 *   hotspot_call_before          the enum call_kind of what precedes a return address
 *   hotspot_has_exact_sp         whether the stack pointer is more than a lower bound
 *   hotspot_recover_sp           makes it exact for a compiled frame that keeps a frame pointer
 *   hotspot_waiting_frame_bytes  of a compiled frame that has called native code or a stub, with
 *                                what it has pushed for that call; or 0
 *
 * These step to the caller, and add what they learn to the frame.
 *
 *   hotspot_leave_interpreter_edge  from a frame that is half made or gone
 *   hotspot_leave_compiled_leaf     from any instruction of a compiled method
 *   hotspot_leave_trampoline        from the jumps that follow an nmethod's code
 *   hotspot_leave_stub              from any other blob
 */
#pragma once

#include "arch/arch.h"

#if ARCH_HAS_LINK_REGISTER
#include "runtime/hotspot/arm64.h"
#else
#include "runtime/hotspot/x86_64.h"
#endif
