#include <string.h>

#include "runtime/hotspot/generated.h"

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

static struct error *learn_interpreter(const struct interpreter_code *interpreter, struct vm *vm)
{
    /* push rax; push rbp; mov rbp, rsp; push r13: the return address, then the caller's sp. */
    static const char entry[] = "\x50\x55\x48\x8b\xec\x41\x55";
    /* mov rbx, [rbp + N] */
    static const char load_caller_sp[] = {0x48, (char)0x8b, 0x5d, BELOW_FP(INTERPRETER_CALLER_SP)};
    static const char load_method[] = {0x48, (char)0x8b, 0x5d, BELOW_FP(INTERPRETER_METHOD)};
    int bcp = vm->form == VM_FORM_8 ? X86_INTERPRETER_BCP_IN_8 : X86_INTERPRETER_BCP;
    struct span code = interpreter->bytes;

    vm->layout.interpreter_bcp = (uint32_t)bcp;
    if (!count_of(code, entry, strlen(entry)) ||
        !count_of(code, load_caller_sp, sizeof(load_caller_sp)) ||
        !count_of(code, load_method, sizeof(load_method)))
        return error_new("its interpreter makes frames of an unknown layout");
    if (!mostly_uses(code, "\x4c\x89\x6d", bcp) || /* mov [rbp + N], r13 */
        !mostly_uses(code, "\x4c\x8b\x6d", bcp))   /* mov r13, [rbp + N] */
        return error_new("its interpreter keeps its place in the bytecode in an unknown slot");
    return NULL;
}

static bool is_call_stub(struct span code)
{
    static const char save_rbx[] = {0x48, (char)0x89, 0x5d, BELOW_FP(X86_CALL_STUB_SAVED_RBX)};

    return count_of(code, save_rbx, sizeof(save_rbx));
}

static bool makes_room(struct span prologue, uint32_t room_bytes)
{
    char near[] = {0x48, (char)0x83, (char)0xec, (char)room_bytes}; /* sub rsp, N */
    char far[7] = {0x48, (char)0x81, (char)0xec};

    memcpy(far + 3, &room_bytes, sizeof(room_bytes));
    return (room_bytes <= INT8_MAX && count_of(prologue, near, sizeof(near))) ||
           count_of(prologue, far, sizeof(far));
}

static bool makes_frame(struct span prologue, uint32_t frame_bytes)
{
    /* Code that is no longer to be entered has a jump in place of its first instruction. */
    return prologue.data[0] == X86_JUMP || makes_room(prologue, frame_bytes - 8) ||
           makes_room(prologue, frame_bytes - 16);
}

const struct generated_code x86_generated_code = {learn_interpreter, is_call_stub, makes_frame};
