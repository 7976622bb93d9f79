#include "runtime/hotspot/evidence.h"

#include <string.h>

#include "runtime/hotspot/method.h"

#define CALL_STUB_MAX_BYTES 256
#define PROLOGUE_SEARCH_BYTES 512
#define MAX_HOPS 4096
#define FREE_SEGMENT 0xff
#define ALLOCATOR_TRIES 3

static const struct generated_code *generated_code(void)
{
    return ARCH_HAS_LINK_REGISTER ? &arm64_generated_code : &x86_generated_code;
}

struct error *evidence_of_interpreter(const struct interpreter_code *code, struct vm *vm)
{
    return generated_code()->learn_interpreter(code, vm);
}

struct error *evidence_of_call_stub(const struct vm_view *view)
{
    uint8_t code[CALL_STUB_MAX_BYTES];

    if (!target_read(view->memory, view->vm->layout.call_stub_return - sizeof(code), code,
                     sizeof(code)) ||
        !generated_code()->is_call_stub((struct span){code, sizeof(code)}))
        return error_new("its call stub makes a frame of an unknown layout");
    return NULL;
}

/* A byte that cannot be read is a free segment's. */
static uint8_t map_byte(const struct vm_view *view, const struct hotspot_heap *heap,
                        uint64_t segment)
{
    uint8_t byte;

    return target_read(view->memory, heap->segment_map + segment, &byte, 1) ? byte : FREE_SEGMENT;
}

/* Returns 0 where there is none. */
static uint64_t find_blob(const struct vm_view *view, const struct hotspot_heap *heap,
                          uint64_t address)
{
    const struct hotspot_layout *layout = &view->vm->layout;
    uint64_t segment = (address - heap->code.start) >> layout->segment_shift;

    for (int hop = 0; hop < MAX_HOPS; hop++) {
        uint8_t back = map_byte(view, heap, segment);

        if (!back)
            return heap->code.start + (segment << layout->segment_shift) + layout->block_bytes;
        if (back == FREE_SEGMENT || back > segment)
            break;
        segment -= back;
    }
    return 0;
}

/* The interpreter is a blob of many segments whose place is known. */
struct error *evidence_of_code_heap(const struct vm_view *view)
{
    const struct hotspot_layout *layout = &view->vm->layout;
    uint64_t last = layout->interpreter.start + layout->interpreter.bytes - 1;
    char name[VM_NAME_BYTES];

    for (size_t i = 0; i < HOTSPOT_MAX_HEAPS; i++) {
        uint64_t blob = hotspot_holds(&layout->heaps[i].code, last)
                            ? find_blob(view, &layout->heaps[i], last)
                            : 0;
        struct hotspot_range extent = {blob, blob ? vm_int_at(view, blob, VM_BLOB_SIZE) : 0};

        if (hotspot_holds(&extent, layout->interpreter.start) && hotspot_holds(&extent, last) &&
            target_string(view->memory, vm_word_at(view, blob, VM_BLOB_NAME), name, sizeof(name)) &&
            !strcmp(name, "Interpreter"))
            return NULL;
    }
    return error_new("its code heap has an unknown layout");
}

static bool has_next_segment(const struct vm_view *view, const struct hotspot_heap *heap)
{
    uint64_t words[HOTSPOT_ALLOCATOR_WORDS];

    if (!target_read(view->memory, heap->allocator, words, sizeof(words)))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (words[i] - 1 < heap->code.bytes >> view->vm->layout.segment_shift &&
            map_byte(view, heap, words[i]) == FREE_SEGMENT &&
            map_byte(view, heap, words[i] - 1) != FREE_SEGMENT)
            return true;
    }
    return false;
}

/* The heaps are of one type, and a compiler may add a block between two of our reads. */
bool evidence_of_allocators(const struct vm_view *view)
{
    const struct hotspot_layout *layout = &view->vm->layout;

    for (size_t i = 0; i < HOTSPOT_MAX_HEAPS * ALLOCATOR_TRIES; i++) {
        const struct hotspot_heap *heap = &layout->heaps[i % HOTSPOT_MAX_HEAPS];

        if (heap->allocator && has_next_segment(view, heap))
            return true;
    }
    return false;
}

static uint64_t entry_of(const struct vm_view *view, const struct vm_object *code)
{
    if ((int32_t)vm_field(view, code, VM_NMETHOD_ENTRY_BCI, 4) != METHOD_NO_BCI)
        return vm_field(view, code, VM_NMETHOD_OSR_ENTRY, 8);
    if (!view->vm->layout.entry_is_offset)
        return vm_field(view, code, VM_NMETHOD_VERIFIED_ENTRY, 8);
    return vm_code_start(view, code) + vm_field(view, code, VM_NMETHOD_VERIFIED_OFFSET, 2);
}

bool evidence_of_frame_size(const struct vm_view *view, const struct vm_object *code)
{
    uint32_t frame_bytes = 8 * (uint32_t)vm_field(view, code, VM_BLOB_FRAME_WORDS, 4);
    uint64_t entry = entry_of(view, code);
    uint64_t end = code->address + vm_field(view, code, VM_BLOB_SIZE, 4);
    uint8_t bytes[PROLOGUE_SEARCH_BYTES];
    struct span prologue = {bytes, end - entry < sizeof(bytes) ? end - entry : sizeof(bytes)};

    if (entry < code->address || entry >= end ||
        !target_read(view->memory, entry, bytes, prologue.len))
        return false;
    return frame_bytes <= sizeof(struct frame_record) ||
           generated_code()->makes_frame(prologue, frame_bytes);
}
