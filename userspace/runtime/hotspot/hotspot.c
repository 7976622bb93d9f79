/* HotSpot, the virtual machine of OpenJDK. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/hotspot/attach.h"
#include "runtime/hotspot/compiled.h"
#include "runtime/hotspot/java_name.h"
#include "runtime/hotspot/method.h"
#include "runtime/hotspot/stub.h"
#include "runtime/marks.h"

#define CONTINUATION "jdk/internal/vm/Continuation"

extern const struct replay_walker hotspot_walker;

static bool is_usual_file(const char *file_name)
{
    return !strcmp(file_name, "libjvm.so");
}

static struct error *inspect(const struct elf_file *file, struct runtime_file *out)
{
    out->is_present = vm_tables_inspect(file, out->facts);
    return NULL;
}

static bool name_interpreted(const struct vm_view *view, const struct runtime_frame *frame,
                             struct runtime_line *out)
{
    struct method method;

    if (!method_read(view, frame->object, &method))
        return false;

    uint64_t bci = frame->detail - method.bytecodes;

    /* During a full collection, Java 8 turns the address in each frame into an index. */
    if (view->vm->form == VM_FORM_8 && frame->kind == HOTSPOT_INTERPRETED &&
        frame->detail < method.bytecode_count)
        bci = frame->detail;
    if (bci < method.bytecode_count)
        return method_name(view, &method, (int64_t)bci, out);
    /* A native method has no bytecodes. Any other is not the one that this frame ran. */
    return (!method.bytecode_count || frame->kind == HOTSPOT_INTERPRETED_LEAF) &&
           method_name(view, &method, METHOD_NO_BCI, out);
}

/* A sample from before the JVM was seen has no count. It cannot have been less than zero. */
static bool may_be_unloaded(const struct vm_view *view, const struct runtime_frame *frame)
{
    uint64_t address = view->vm->layout.unloadings;
    uint32_t count;

    return !address || !target_read(view->memory, address, &count, sizeof(count)) ||
           (frame->check ?: hotspot_unload_check(0)) != hotspot_unload_check(count);
}

static bool name_by_kind(const struct vm_view *view, const struct runtime_frame *frame,
                         struct runtime_names *out)
{
    struct runtime_line *line = &out->lines[0];

    out->is_compiled = false;
    out->count = 1;
    *line = (struct runtime_line){0};
    switch (frame->kind) {
    case HOTSPOT_INTERPRETED:
    case HOTSPOT_INTERPRETED_LEAF:
        if (!name_interpreted(view, frame, line))
            return false;
        if (!may_be_unloaded(view, frame))
            return true;
        /* Where nothing says that a class was unloaded, the name is very likely right. */
        mark_as_guess(out, 0);
        return !frame->check || !view->vm->counts_unloaded_classes;
    case HOTSPOT_COMPILED:
    case HOTSPOT_COMPILED_LEAF:
        out->is_compiled = true;
        return compiled_name(view, frame, out);
    case HOTSPOT_STUB:
        out->is_compiled = true;
        return stub_name(view, frame, line->function);
    case HOTSPOT_INTERPRETER:
        snprintf(line->function, sizeof(line->function), "Interpreter");
        return true;
    case HOTSPOT_CONTINUATION_ENTRY:
        out->is_compiled = true;
        java_source_path(CONTINUATION, "Continuation.java", line->file);
        return java_method_name(CONTINUATION, "enterSpecial", "(L" CONTINUATION ";ZZ)V",
                                line->function);
    default:
        return false;
    }
}

static bool name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *sampled, struct runtime_names *out)
{
    struct runtime_frame frame = *sampled;

    frame.kind &= (uint8_t)~HOTSPOT_LOOKED_UP_LATE;
    if (!name_by_kind(&(struct vm_view){state, target->memory}, &frame, out))
        return false;
    for (size_t i = 0; sampled->kind & HOTSPOT_LOOKED_UP_LATE && i < out->count; i++)
        mark_as_guess(out, i);
    return true;
}

const struct runtime_ops hotspot_runtime = {
    .name = "java",
    .off_flag = "no-java",
    .title = "HotSpot",
    .frame_runtime = FRAME_RUNTIME_JVM,
    .markers = {"gHotSpotVMStructs"},
    .is_usual_file = is_usual_file,
    .library_folder = "../lib/server,../lib/*/server,../jre/lib/*/server",
    .inspect = inspect,
    .attach = hotspot_attach,
    .walker = &hotspot_walker,
    .name_frame = name_frame,
    .may_begin_early = true,
    .forget = free,
};
