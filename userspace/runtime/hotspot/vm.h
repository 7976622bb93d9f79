/* One HotSpot process, as `attach` found it. */
#pragma once

#include "base/cursor.h"
#include "runtime/hotspot/layout.h"
#include "runtime/hotspot/tables.h"

struct vm {
    struct vm_tables tables;
    struct hotspot_layout layout;
    enum vm_form form;
    uint32_t major_version;
    uint32_t switches;
    bool counts_unloaded_classes; /* or else the layout's `unloadings` counts collections */
};

/* A copy of the start of one of the process's objects. */
struct vm_object {
    uint64_t address;
    size_t len;
    uint8_t bytes[HOTSPOT_MAX_HEADER_BYTES];
};

/* What naming one frame works with. */
struct vm_view {
    const struct vm *vm;
    struct target_memory *memory;
};

static inline uint64_t vm_value(const struct vm_view *view, enum vm_value id)
{
    return view->vm->tables.values[id];
}

static inline bool vm_is_on(const struct vm_view *view, enum vm_switch id)
{
    return view->vm->switches >> id & 1;
}

static inline uint64_t vm_word_at(const struct vm_view *view, uint64_t object, enum vm_value field)
{
    return target_u64(view->memory, object + vm_value(view, field));
}

static inline uint32_t vm_int_at(const struct vm_view *view, uint64_t object, enum vm_value field)
{
    return target_u32(view->memory, object + vm_value(view, field));
}

bool vm_object_read(const struct vm_view *view, uint64_t address, uint64_t len,
                    struct vm_object *out);

/* An unsigned field of 1 to 8 bytes, or 0 if it lies outside the copy. */
uint64_t vm_field(const struct vm_view *view, const struct vm_object *object, enum vm_value id,
                  size_t bytes);

/* Where an nmethod's instructions start. */
uint64_t vm_code_start(const struct vm_view *view, const struct vm_object *nmethod);

/* A number in HotSpot's compressed streams. */
uint32_t vm_stream_number(const struct vm *vm, struct cursor *stream);
