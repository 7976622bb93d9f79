/* What the checks know of the instructions that HotSpot generates for each architecture. */
#pragma once

#include "runtime/hotspot/vm.h"

#define INTERPRETER_MAX_ENTRIES 64

struct interpreter_code {
    struct span bytes;
    size_t entry_count;
    struct hotspot_range entries[INTERPRETER_MAX_ENTRIES]; /* of methods, as offsets in `bytes` */
};

struct generated_code {
    /* Checks the slots and registers of an interpreted frame, and adds to the layout. */
    struct error *(*learn_interpreter)(const struct interpreter_code *code, struct vm *vm);

    /* Whether the code before the call stub's call saves the register that the walk restores. */
    bool (*is_call_stub)(struct span code);

    /* `prologue` is not empty. */
    bool (*makes_frame)(struct span prologue, uint32_t frame_bytes);
};

extern const struct generated_code x86_generated_code;
extern const struct generated_code arm64_generated_code;
