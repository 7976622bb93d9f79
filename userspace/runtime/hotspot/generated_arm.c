#include <string.h>

#include "runtime/hotspot/arm64_opcodes.h"
#include "runtime/hotspot/generated.h"

/* An interpreted frame is made from its bottom, 80 bytes below the frame pointer. */
#define SAVE_RECORD 0xa9057bfd    /* stp x29, x30, [sp, #80] */
#define SET_FP 0x910143fd         /* add x29, sp, #80 */
#define SAVE_METHOD 0xa90333e0    /* stp xN, x12, [sp, #48] */
#define SAVE_CALLER_SP 0xa90403ff /* stp xzr, xN, [sp, #64] */
#define SAVE_BCP 0xf80003b6       /* stur x22, [x29, #N] */
#define SAVE_X19 0xa93b4fb4       /* stp x20, x19, [x29, #-80] */
#define PUSH_EXCEPTION 0xa9bf7be0 /* stp x0, x30, [sp, #-16]! */
#define SUB_SP_X8 0xcb2863ff

#define FIRST_REGISTER 0x1fU
#define SECOND_REGISTER 0x7c00U
#define UNSCALED_OFFSET 0x1ff000U

#define CALLER_SP_MAX_DELAY_BYTES 64
#define UNWINDING_LEAD_BYTES 32
#define MAX_IMMEDIATE_FRAME_BYTES 4096

/* 0 past the end. */
static uint32_t code_at(struct span code, size_t offset)
{
    uint32_t word = 0;

    if (offset < code.len && code.len - offset >= sizeof(word))
        memcpy(&word, code.data + offset, sizeof(word));
    return word;
}

/* The offset of the first instruction that differs from `wanted` only in `any`; or `end`. */
static size_t find(struct span code, size_t start, size_t end, uint32_t wanted, uint32_t any)
{
    for (size_t at = start; at < end && at < code.len; at += 4) {
        if ((code_at(code, at) & ~any) == wanted)
            return at;
    }
    return end;
}

static size_t count_of(struct span code, uint32_t wanted, uint32_t any)
{
    size_t count = 0;

    for (size_t at = 0; at < code.len; at += 4)
        count += (code_at(code, at) & ~any) == wanted;
    return count;
}

/* The caller's stack pointer comes in x13, or since Java 20 in x19. */
static bool learn_entries(const struct interpreter_code *interpreter, struct hotspot_arm64 *out)
{
    struct span code = interpreter->bytes;
    size_t first = interpreter->entries[0].start;
    size_t count = 0;

    for (size_t i = 0; i < interpreter->entry_count; i++) {
        size_t start = interpreter->entries[i].start;
        size_t end = start + interpreter->entries[i].bytes;
        size_t fp = find(code, start, end, SET_FP, 0);

        if (fp == end)
            continue;

        size_t sp = find(code, fp, end, SAVE_CALLER_SP, SECOND_REGISTER);
        uint32_t number = (code_at(code, sp) & SECOND_REGISTER) >> 10;

        if (count == HOTSPOT_FRAMED_ENTRIES || end - first > UINT16_MAX || sp == end ||
            sp - fp > CALLER_SP_MAX_DELAY_BYTES || code_at(code, fp - 4) != SAVE_RECORD ||
            find(code, start, fp, SAVE_METHOD, FIRST_REGISTER) == fp ||
            (count && number != out->caller_sp_register))
            return false;
        out->caller_sp_register = number;
        out->entries[count++] = (struct hotspot_framed_entry){
            (uint16_t)(fp + 4 - first), (uint16_t)(sp + 4 - first), (uint16_t)(end - first)};
    }
    return count == HOTSPOT_FRAMED_ENTRIES;
}

/* From the removal of the frame to the jump to the caller's handler. */
static struct hotspot_range find_unwinding(struct span code, size_t end, uint64_t address)
{
    for (size_t at = UNWINDING_LEAD_BYTES; at < end; at += 4) {
        if (code_at(code, at) != PUSH_EXCEPTION)
            continue;

        size_t pop = find(code, at - UNWINDING_LEAD_BYTES, at, ARM64_POP_RECORD, 0);

        if (pop == at)
            continue;

        size_t jump = find(code, at, end, ARM64_BR_X8 & ~0x3e0U, 0x3e0);

        return (struct hotspot_range){address + pop + 4, jump - pop};
    }
    return (struct hotspot_range){0};
}

static struct error *learn_interpreter(const struct interpreter_code *interpreter, struct vm *vm)
{
    struct hotspot_layout *layout = &vm->layout;
    struct span code = interpreter->bytes;
    uint32_t save_bcp = SAVE_BCP | (-(uint32_t)ARM64_INTERPRETER_BCP << 12 & UNSCALED_OFFSET);

    layout->interpreter_bcp = ARM64_INTERPRETER_BCP;
    layout->arm64.unwinding =
        find_unwinding(code, interpreter->entries[0].start, layout->interpreter.start);
    if (!learn_entries(interpreter, &layout->arm64) || !layout->arm64.unwinding.bytes)
        return error_new("its interpreter makes frames of an unknown layout");
    if (2 * count_of(code, save_bcp, 0) <= count_of(code, SAVE_BCP, UNSCALED_OFFSET))
        return error_new("its interpreter keeps its place in the bytecode in an unknown slot");
    return NULL;
}

static bool is_call_stub(struct span code)
{
    return count_of(code, SAVE_X19, 0);
}

static bool makes_frame(struct span prologue, uint32_t frame_bytes)
{
    int64_t rise = 0;

    for (size_t at = 0; at < prologue.len && -rise < frame_bytes; at += 4) {
        uint32_t code = code_at(prologue, at);

        if (code == SUB_SP_X8)
            return frame_bytes >= MAX_IMMEDIATE_FRAME_BYTES;
        rise += arm64_rise(code);
    }
    return -rise == frame_bytes;
}

const struct generated_code arm64_generated_code = {learn_interpreter, is_call_stub, makes_frame};
