#include "runtime/hotspot/evidence.h"

#include <string.h>

#include "runtime/hotspot/method.h"

#define CALL_STUB_MAX_BYTES 256
#define PROLOGUE_SEARCH_BYTES 512
#define MAX_HOPS 4096
#define FREE_SEGMENT 0xff
#define ALLOCATOR_TRIES 3
#define X86_JUMP 0xe9

/* The displacement of a slot from rbp, as an instruction has it. */
#define BELOW_FP(slot) ((char)-(slot))

static size_t count_of(struct span code, const char *pattern, size_t len)
{
    const uint8_t *end = code.data + code.len;
    size_t count = 0;

    for (const uint8_t *at = code.data; (at = memmem(at, (size_t)(end - at), pattern, len)); at++)
        count++;
    return count;
}

/* Whether more than half of the moves that begin with these three bytes use the slot. */
static bool mostly_uses(struct span code, const char *move, int slot)
{
    const char whole[] = {move[0], move[1], move[2], BELOW_FP(slot)};

    return 2 * count_of(code, whole, sizeof(whole)) > count_of(code, move, 3);
}

struct error *evidence_of_interpreter(struct span code, const struct hotspot_layout *layout)
{
    /* push rax; push rbp; mov rbp, rsp; push r13: the return address, then the caller's sp. */
    static const char entry[] = "\x50\x55\x48\x8b\xec\x41\x55";
    /* mov rbx, [rbp + N] */
    static const char load_caller_sp[] = {0x48, (char)0x8b, 0x5d, BELOW_FP(INTERPRETER_CALLER_SP)};
    static const char load_method[] = {0x48, (char)0x8b, 0x5d, BELOW_FP(INTERPRETER_METHOD)};

    if (!count_of(code, entry, strlen(entry)) ||
        !count_of(code, load_caller_sp, sizeof(load_caller_sp)) ||
        !count_of(code, load_method, sizeof(load_method)))
        return error_new("its interpreter makes frames of an unknown layout");
    if (!mostly_uses(code, "\x4c\x89\x6d", (int)layout->interpreter_bcp) || /* mov [rbp + N], r13 */
        !mostly_uses(code, "\x4c\x8b\x6d", (int)layout->interpreter_bcp))   /* mov r13, [rbp + N] */
        return error_new("its interpreter keeps its place in the bytecode in an unknown slot");
    return NULL;
}

struct error *evidence_of_call_stub(const struct vm_view *view)
{
    static const char save_rbx[] = {0x48, (char)0x89, 0x5d, BELOW_FP(CALL_STUB_SAVED_RBX)};
    uint8_t code[CALL_STUB_MAX_BYTES];

    if (!target_read(view->memory, view->vm->layout.call_stub_return - sizeof(code), code,
                     sizeof(code)) ||
        !count_of((struct span){code, sizeof(code)}, save_rbx, sizeof(save_rbx)))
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

static bool makes_room(struct span prologue, uint32_t room_bytes)
{
    char near[] = {0x48, (char)0x83, (char)0xec, (char)room_bytes}; /* sub rsp, N */
    char far[7] = {0x48, (char)0x81, (char)0xec};

    memcpy(far + 3, &room_bytes, sizeof(room_bytes));
    return (room_bytes <= INT8_MAX && count_of(prologue, near, sizeof(near))) ||
           count_of(prologue, far, sizeof(far));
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
    /* Code that is no longer to be entered has a jump in place of its first instruction. */
    return frame_bytes <= sizeof(struct frame_record) || bytes[0] == X86_JUMP ||
           makes_room(prologue, frame_bytes - 8) || makes_room(prologue, frame_bytes - 16);
}
