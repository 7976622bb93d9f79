#include "runtime/hotspot/stub.h"

#include <stdio.h>

#define PAGE_BYTES 4096

/* One blob holds many routines. Only their entries are published, and not all of those, so the
 * nearest one before an address would be a guess. */
static bool routine_name(const struct vm_view *view, uint64_t entry, char out[RUNTIME_TEXT_BYTES])
{
    const struct vm_tables *tables = &view->vm->tables;
    uint64_t words[PAGE_BYTES / 8];
    uint64_t loaded = VM_ABSENT;
    char name[VM_NAME_BYTES];

    for (size_t i = 0; i < tables->stub_count; i++) {
        const struct vm_stub *stub = &tables->stubs[i];
        uint64_t page = stub->field - stub->field % PAGE_BYTES;

        if (page != loaded && !target_read(view->memory, page, words, sizeof(words)))
            return false;
        loaded = page;
        if (words[stub->field % PAGE_BYTES / 8] == entry &&
            target_string(view->memory, stub->name, name, sizeof(name))) {
            snprintf(out, RUNTIME_TEXT_BYTES, "StubRoutines::%s", name + (*name == '_'));
            return true;
        }
    }
    return false;
}

bool stub_name(const struct vm_view *view, const struct runtime_frame *frame,
               char out[RUNTIME_TEXT_BYTES])
{
    const struct hotspot_layout *layout = &view->vm->layout;
    struct vm_object blob;

    if (frame->detail == layout->call_stub_return) {
        snprintf(out, RUNTIME_TEXT_BYTES, "StubRoutines::call_stub");
        return true;
    }
    if (!vm_object_read(view, frame->object, layout->nmethod_bytes, &blob) ||
        vm_field(view, &blob, VM_BLOB_SIZE, 4) != frame->check ||
        vm_field(view, &blob, VM_BLOB_HEADER_SIZE, 2) == layout->nmethod_bytes)
        return false;
    if (frame->detail && routine_name(view, frame->detail, out))
        return true;
    return target_string(view->memory, vm_field(view, &blob, VM_BLOB_NAME, 8), out,
                         RUNTIME_TEXT_BYTES) &&
           *out;
}
