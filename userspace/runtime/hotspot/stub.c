#include "runtime/hotspot/stub.h"

#include <stdio.h>

#define STUB_LIST_MAX_LENGTH 1024
#define GROUP "StubRoutines"

/* The start of a StubCodeDesc, which the tables do not describe. So one is used only if its range
 * lies in the blob, and its group is the expected one. */
struct stub_description {
    uint64_t next;
    uint64_t group;
    uint64_t name;
    uint64_t start;
    uint64_t end;
};

static bool routine_name(const struct vm_view *view, uint64_t address, char out[RUNTIME_TEXT_BYTES])
{
    char name[VM_NAME_BYTES];

    if (!target_string(view->memory, address, name, sizeof(name)) || !*name)
        return false;
    snprintf(out, RUNTIME_TEXT_BYTES, GROUP "::%s", name + (*name == '_'));
    return true;
}

/* One blob holds many routines. Only their entries are published, and not all of those, so the
 * nearest one before an address would be a guess. */
static bool published_name(const struct vm_view *view, uint64_t entry, char out[RUNTIME_TEXT_BYTES])
{
    const struct vm_tables *tables = &view->vm->tables;
    uint64_t words[ARCH_PAGE_BYTES / 8];
    uint64_t loaded = VM_ABSENT;

    for (size_t i = 0; i < tables->stub_count; i++) {
        const struct vm_stub *stub = &tables->stubs[i];
        uint64_t page = stub->field - stub->field % ARCH_PAGE_BYTES;

        if (page != loaded && !target_read(view->memory, page, words, sizeof(words)))
            return false;
        loaded = page;
        if (words[stub->field % ARCH_PAGE_BYTES / 8] == entry)
            return routine_name(view, stub->name, out);
    }
    return false;
}

static bool read_description(const struct vm_view *view, uint64_t address,
                             struct stub_description *out)
{
    uint64_t words[6];
    size_t skipped = view->vm->form == VM_FORM_8; /* it has a running number before the range */

    if (!target_read(view->memory, address, words, sizeof(*out) + skipped * sizeof(*words)))
        return false;
    *out = (struct stub_description){words[0], words[1], words[2], words[3 + skipped],
                                     words[4 + skipped]};
    return true;
}

static bool listed_name(const struct vm_view *view, const struct runtime_frame *frame,
                        char out[RUNTIME_TEXT_BYTES])
{
    uint64_t list = view->vm->tables.stub_list;
    struct stub_description stub = {.next = list ? target_u64(view->memory, list) : 0};
    struct hotspot_range blob = {frame->object, frame->check + 1ULL};
    char group[sizeof(GROUP)];

    for (int i = 0; i < STUB_LIST_MAX_LENGTH && stub.next; i++) {
        if (!read_description(view, stub.next, &stub))
            return false;
        if (stub.start <= frame->detail && frame->detail < stub.end)
            return hotspot_holds(&blob, stub.start) && hotspot_holds(&blob, stub.end) &&
                   target_string(view->memory, stub.group, group, sizeof(group)) &&
                   !strcmp(group, GROUP) && routine_name(view, stub.name, out);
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
    if (!frame->object &&
        (frame->detail == HOTSPOT_JUMP_TO_INTERPRETER || frame->detail == HOTSPOT_JUMP_FAR)) {
        snprintf(out, RUNTIME_TEXT_BYTES,
                 frame->detail == HOTSPOT_JUMP_FAR ? "trampoline stub" : "I2C/C2I adapters");
        return true;
    }
    if (!vm_object_read(view, frame->object, layout->nmethod_bytes, &blob) ||
        vm_field(view, &blob, VM_BLOB_SIZE, 4) != frame->check ||
        vm_field(view, &blob, VM_BLOB_HEADER_SIZE, 2) == layout->nmethod_bytes)
        return false;
    if (frame->detail &&
        (published_name(view, frame->detail, out) || listed_name(view, frame, out)))
        return true;
    return target_string(view->memory, vm_field(view, &blob, VM_BLOB_NAME, 8), out,
                         RUNTIME_TEXT_BYTES) &&
           *out;
}
