/* An nmethod has a sorted table of PcDescs, one for the end of each call and for each safepoint.
 * Each points into a stream of scopes, and a scope gives its caller's, a method and a bytecode.
 *
 * Of any other instruction only the compiled method is certain, unless the JVM was told to record
 * all code. The compilers mix the instructions of the methods that they inline. */
#include "runtime/hotspot/compiled.h"

#include "runtime/hotspot/evidence.h"
#include "runtime/hotspot/method.h"
#include "runtime/marks.h"

#define PCS_READ_BYTES 4096
#define SCOPE_MAX_BYTES 15
#define SCOPES_MAX_DEPTH 256

struct debug_data {
    uint64_t code;
    uint64_t pcs;
    uint64_t pcs_end;
    uint64_t scopes;
    uint64_t metadata;
};

/* Offsets in the stream of scopes, or 0. */
struct neighbours {
    uint32_t before;
    uint32_t after;
    bool is_exact; /* `after` is for the very instruction */
};

struct scope {
    uint32_t caller; /* its offset in the stream, or 0 */
    uint32_t method; /* counts from 1 in the metadata */
    int64_t bci;
};

/* The innermost is the first. */
struct scopes {
    size_t count;
    struct scope items[SCOPES_MAX_DEPTH];
};

static struct debug_data find_debug_data(const struct vm_view *view, const struct vm_object *code)
{
    uint64_t pcs = vm_field(view, code, VM_NMETHOD_PCS, 4);

    if (view->vm->form != VM_FORM_25) {
        return (struct debug_data){
            .code = vm_code_start(view, code),
            .pcs = code->address + pcs,
            .pcs_end = code->address + vm_field(view, code, VM_NMETHOD_DEPENDENCIES, 4),
            .scopes = view->vm->form == VM_FORM_8
                          ? code->address + vm_field(view, code, VM_NMETHOD_SCOPES_OFFSET, 4)
                          : vm_field(view, code, VM_NMETHOD_SCOPES_BEGIN, 8),
            .metadata = code->address + vm_field(view, code, VM_NMETHOD_METADATA, 4),
        };
    }

    uint64_t data = vm_field(view, code, VM_NMETHOD_IMMUTABLE_DATA, 8);
    uint64_t scopes = data + vm_field(view, code, VM_NMETHOD_SCOPES_OFFSET, 4);

    return (struct debug_data){
        .code = vm_code_start(view, code),
        .pcs = data + pcs,
        .pcs_end = scopes,
        .scopes = scopes,
        .metadata = vm_field(view, code, VM_BLOB_MUTABLE_DATA, 8) +
                    vm_field(view, code, VM_BLOB_RELOCATION_SIZE, 4),
    };
}

/* Finds the PcDescs on both sides of the byte at `offset`. */
static struct neighbours find_neighbours(const struct vm_view *view, const struct debug_data *data,
                                         int64_t offset)
{
    uint64_t stride = vm_value(view, VM_SIZE_OF_PC);
    uint64_t first = data->pcs;
    struct neighbours found = {0};
    uint8_t rows[PCS_READ_BYTES];

    if (data->pcs_end <= first || !stride || stride > sizeof(rows) / 4)
        return found;

    uint64_t count = (data->pcs_end - first) / stride;

    /* The middle row stays in both halves. */
    while (count * stride > sizeof(rows)) {
        uint64_t half = count / 2;
        uint64_t probe = first + half * stride + vm_value(view, VM_PC_OFFSET);

        if ((int32_t)target_u32(view->memory, probe) > offset) {
            count = half + 1;
        } else {
            first += half * stride;
            count -= half;
        }
    }
    if (!target_read(view->memory, first, rows, count * stride))
        return found;

    struct cursor cursor = cursor_over((struct span){rows, count * stride});

    for (uint64_t i = 0; i < count; i++) {
        cursor_seek(&cursor, i * stride + vm_value(view, VM_PC_OFFSET));

        int64_t end = (int32_t)cursor_u32(&cursor);

        cursor_seek(&cursor, i * stride + vm_value(view, VM_PC_SCOPE));
        if (end > offset) {
            found.after = cursor_u32(&cursor);
            found.is_exact = end == offset + 1;
            break;
        }
        found.before = cursor_u32(&cursor);
    }
    return found;
}

static bool read_scope(const struct vm_view *view, uint64_t address, struct scope *out)
{
    uint8_t bytes[SCOPE_MAX_BYTES];
    size_t len = sizeof(bytes);

    /* The last scope may end where its mapping does. */
    if (!target_read(view->memory, address, bytes, len)) {
        len = ARCH_PAGE_BYTES - address % ARCH_PAGE_BYTES;
        if (len >= sizeof(bytes) || !target_read(view->memory, address, bytes, len))
            return false;
    }

    struct cursor stream = cursor_over((struct span){bytes, len});

    out->caller = vm_stream_number(view->vm, &stream);
    out->method = vm_stream_number(view->vm, &stream);
    out->bci = (int64_t)vm_stream_number(view->vm, &stream) + METHOD_NO_BCI;
    return !stream.failed && out->method;
}

static bool read_scopes(const struct vm_view *view, const struct debug_data *data, uint32_t offset,
                        struct scopes *out)
{
    for (out->count = 0; offset; offset = out->items[out->count++].caller) {
        if (out->count == SCOPES_MAX_DEPTH ||
            !read_scope(view, data->scopes + offset, &out->items[out->count]))
            return false;
    }
    return true;
}

/* Keeps the outer scopes that `other` is in too. */
static void keep_shared(struct scopes *scopes, const struct scopes *other)
{
    size_t shared = 0;
    bool is_same_place = true;

    while (is_same_place && shared < scopes->count && shared < other->count) {
        const struct scope *ours = &scopes->items[scopes->count - 1 - shared];
        const struct scope *theirs = &other->items[other->count - 1 - shared];

        if (ours->method != theirs->method)
            break;
        is_same_place = ours->bci == theirs->bci;
        shared++;
    }
    memmove(scopes->items, scopes->items + scopes->count - shared, shared * sizeof(*scopes->items));
    scopes->count = shared;
}

static bool add_line(const struct vm_view *view, uint64_t address, int64_t bci, bool is_caller,
                     struct runtime_names *out)
{
    struct method method;

    return method_read(view, address, &method) && bci <= (int64_t)method.bytecode_count &&
           (!is_caller || method_calls_at(view, &method, bci)) &&
           method_name(view, &method, bci, &out->lines[out->count++]);
}

/* Where there are too many, the innermost ones and the compiled method itself are kept. */
static bool add_scopes(const struct vm_view *view, const struct debug_data *data,
                       const struct scopes *scopes, uint64_t outermost, struct runtime_names *out)
{
    uint64_t method = 0;

    if (!scopes->count)
        return add_line(view, outermost, METHOD_NO_BCI, false, out);
    for (size_t i = 0; i < scopes->count; i++) {
        if (out->count == RUNTIME_MAX_INLINED - 2 && i + 2 < scopes->count) {
            mark_unknown_inlined(out);
            i = scopes->count - 1;
        }

        const struct scope *scope = &scopes->items[i];

        method = target_u64(view->memory, data->metadata + 8ULL * (scope->method - 1));
        if (!add_line(view, method, scope->bci, i > 0, out))
            return false;
    }
    return method == outermost;
}

/* The stubs of native methods and of method handles have no scopes, and inline nothing. */
static bool has_bytecode(const struct vm_view *view, uint64_t address)
{
    struct method method;

    return method_read(view, address, &method) && method.bytecode_count;
}

static bool is_still_there(const struct vm_view *view, const struct runtime_frame *frame)
{
    const struct hotspot_layout *layout = &view->vm->layout;
    uint8_t block[HOTSPOT_MAX_HEADER_BYTES];
    uint32_t compile_id;

    if (!target_read(view->memory, frame->object - layout->block_bytes, block,
                     layout->block_bytes + layout->nmethod_bytes))
        return false;
    memcpy(&compile_id, block + layout->at.compile_id, sizeof(compile_id));
    return block[layout->at.is_used] && compile_id == frame->check;
}

bool compiled_name(const struct vm_view *view, const struct runtime_frame *frame,
                   struct runtime_names *out)
{
    struct vm_object code;

    if (!vm_object_read(view, frame->object, view->vm->layout.nmethod_bytes, &code) ||
        vm_field(view, &code, VM_BLOB_HEADER_SIZE, 2) != code.len ||
        vm_field(view, &code, VM_NMETHOD_COMPILE_ID, 4) != frame->check ||
        !evidence_of_frame_size(view, &code))
        return false;

    struct debug_data data = find_debug_data(view, &code);
    int64_t offset = (int64_t)(frame->object + frame->detail - data.code);
    /* A prologue inlines nothing. Since Java 20 it calls a barrier after each collection. */
    bool is_in_body =
        frame->detail && offset >= (int16_t)vm_field(view, &code, VM_BLOB_FRAME_COMPLETE, 2);
    struct neighbours near =
        is_in_body ? find_neighbours(view, &data, offset) : (struct neighbours){0};
    struct scopes scopes;

    if (!read_scopes(view, &data, near.after, &scopes))
        return false;

    uint64_t method = vm_field(view, &code, VM_NMETHOD_METHOD, 8);
    bool is_call = frame->kind == HOTSPOT_COMPILED;
    bool is_recorded =
        scopes.count && ((is_call && near.is_exact) || vm_is_on(view, VM_RECORDS_ALL_CODE));

    out->count = 0;
    /* A call of an intrinsic has no PcDesc, and the next one may be in a method that calls none. */
    if (is_call && is_in_body && !is_recorded && has_bytecode(view, method)) {
        struct scopes before;

        if (!read_scopes(view, &data, near.before, &before))
            return false;
        keep_shared(&scopes, &before);
        mark_unknown_inlined(out);
    }
    if (!add_scopes(view, &data, &scopes, method, out))
        return false;
    for (size_t i = 0; !is_recorded && i + 1 < out->count; i++)
        mark_as_guess(out, i);
    if (!is_recorded)
        out->lines[out->count - 1].line = 0;
    /* It may have been freed while it was being read. */
    return is_still_there(view, frame);
}
