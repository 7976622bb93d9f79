/* There are two ways, and each is misled by a call that never returns, such as that of throw/1,
 * since unrelated code follows it.
 *
 * From the entry, one pass carries the depth along the branches, which all lead forward. It does
 * not reach the cases of a jump table or the handler of a `try`.
 *
 * Towards the exit, a search finds how much the function has yet to give back. A path without
 * calls is proof. Otherwise the two ways must not contradict each other. */
#include "runtime/beam/frame_size.h"

#include <string.h>
#include <sys/param.h>

#include "unwind/trace/instruction.h"

#define BEHIND_MAX_BYTES (64 * KIB)
#define AHEAD_MAX_BYTES (8 * KIB)
#define SEARCH_MAX_STEPS 4096
#define MAX_DEPTH_BYTES (16 << 10)

#define NO_DEPTH INT16_MIN
#define BETWEEN_INSTRUCTIONS (INT16_MIN + 1)

#define X86_LEAVE 0xc9
#define X86_REMOTE_TAIL_CALL "\x42\xff\x24\xe0" /* jmp *(%rax,%r12,8) */

struct code {
    const struct beam_function *function;
    uint64_t start;
    struct span bytes;
    int16_t *depths; /* for each byte */
};

static bool holds_bytes(const struct code *code, size_t at, const char *bytes)
{
    return code->bytes.len - at >= strlen(bytes) &&
           !memcmp(code->bytes.data + at, bytes, strlen(bytes));
}

/* With +JPperf, it drops a frame of any size. */
static bool is_leave(const struct code *code, size_t at)
{
    return !BEAM_IS_ARM64 && code->bytes.data[at] == X86_LEAVE;
}

/* The bytes on the stack after the instruction. The moves to the thread's stack and back, around a
 * call of C code, do not count. */
static int depth_after(const struct instruction *instruction, int depth)
{
    for (size_t i = 0; i < instruction->action_count; i++) {
        const struct action *action = &instruction->actions[i];

        if (action->reg != BEAM_STACK_REGISTER || !action_writes(action))
            continue;
        if (action->kind != ACTION_COPY && action->kind != ACTION_LOAD)
            return NO_DEPTH;
        if (action->kind == ACTION_COPY && action->base == BEAM_STACK_REGISTER)
            depth -= MAX(MIN(action->number, 2 * MAX_DEPTH_BYTES), -2 * MAX_DEPTH_BYTES);
    }
    if (instruction->written >> BEAM_STACK_REGISTER & 1 && instruction->flow != FLOW_CALL)
        return NO_DEPTH;
    return depth > -MAX_DEPTH_BYTES && depth < MAX_DEPTH_BYTES ? depth : NO_DEPTH;
}

static bool has_target(const struct instruction *instruction)
{
    return (instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_JUMP) &&
           instruction->via == NO_REGISTER;
}

static void clear_depths(const struct code *code)
{
    for (size_t at = 0; at < code->bytes.len; at++)
        code->depths[at] = NO_DEPTH;
}

static int depth_from_entry(const struct code *code, size_t goal, bool is_calling)
{
    int depth = 0;
    size_t at = 0;

    clear_depths(code);
    while (at < goal) {
        depth = code->depths[at] == NO_DEPTH ? depth : code->depths[at];
        if (depth == NO_DEPTH) {
            at++;
            continue;
        }

        struct instruction instruction = instruction_decode(code->bytes, at);
        size_t target = at + (size_t)(ptrdiff_t)instruction.distance;

        depth = is_leave(code, at) ? 0 : depth_after(&instruction, depth);
        if (has_target(&instruction) && target > at && target <= goal && depth != NO_DEPTH)
            code->depths[target] = (int16_t)depth;
        if (instruction.flow >= FLOW_JUMP)
            depth = NO_DEPTH;
        at += instruction.len;
    }
    if (at != goal)
        return BETWEEN_INSTRUCTIONS;
    /* What follows a call may be another path's code. */
    return code->depths[goal] == NO_DEPTH || (is_calling && depth != NO_DEPTH) ? depth
                                                                               : code->depths[goal];
}

/* A jump to the function's own header raises function_clause, perhaps with a frame. */
static bool is_tail_call(const struct beam_function *function, uint64_t target)
{
    if (beam_range_holds(&function->range, target))
        return target == function->range.start + BEAM_FUNCTION_HEADER_BYTES;
    return beam_range_holds(&function->all_functions, target);
}

static bool ends_function(const struct code *code, const struct instruction *instruction, size_t at)
{
    uint64_t target = code->start + at + (uint64_t)(int64_t)instruction->distance;

    if (has_target(instruction))
        return instruction->flow == FLOW_JUMP && is_tail_call(code->function, target);
    return instruction->flow == FLOW_RETURN ||
           (!BEAM_IS_ARM64 && holds_bytes(code, at, X86_REMOTE_TAIL_CALL));
}

static int depth_from_exit(const struct code *code, size_t start, bool passes_calls)
{
    size_t queue[SEARCH_MAX_STEPS];
    size_t count = 0;

    clear_depths(code);
    code->depths[queue[count++] = start] = 0;
    for (size_t done = 0; done < count; done++) {
        size_t at = queue[done];
        struct instruction instruction = instruction_decode(code->bytes, at);

        if (ends_function(code, &instruction, at))
            return -code->depths[at];

        int depth = depth_after(&instruction, code->depths[at]);
        bool goes_on =
            instruction.flow < FLOW_JUMP && (passes_calls || instruction.flow != FLOW_CALL);
        size_t next[] = {
            goes_on ? at + instruction.len : SIZE_MAX,
            has_target(&instruction) ? at + (size_t)(ptrdiff_t)instruction.distance : SIZE_MAX,
        };

        for (size_t i = 0; depth != NO_DEPTH && !is_leave(code, at) && i < ARRAY_LEN(next); i++) {
            if (next[i] < code->bytes.len && code->depths[next[i]] == NO_DEPTH &&
                count < ARRAY_LEN(queue))
                code->depths[queue[count++] = next[i]] = (int16_t)depth;
        }
    }
    return NO_DEPTH;
}

static int find_depth(const struct code *code, size_t at, bool has_entry, bool is_calling)
{
    int ahead = is_calling ? NO_DEPTH : depth_from_exit(code, at, false);

    if (ahead != NO_DEPTH)
        return ahead;

    int behind = has_entry ? depth_from_entry(code, at, is_calling) : NO_DEPTH;

    if (behind == BETWEEN_INSTRUCTIONS)
        return NO_DEPTH;
    ahead = depth_from_exit(code, at, true);
    if (ahead == NO_DEPTH || behind == NO_DEPTH)
        return MAX(ahead, behind);
    return ahead == behind ? ahead : NO_DEPTH;
}

int beam_return_slot(struct target_memory *memory, const struct beam_function *function,
                     uint64_t ip, bool is_calling)
{
    uint64_t entry = function->range.start + BEAM_FUNCTION_HEADER_BYTES;

    if (ip < entry || !beam_range_holds(&function->range, ip))
        return BEAM_RETURN_UNKNOWN;

    uint64_t start = ip - entry <= BEHIND_MAX_BYTES ? entry : ip;
    uint64_t ahead = function->range.bytes - (ip - function->range.start);
    size_t len = ip - start + MIN(ahead, AHEAD_MAX_BYTES);
    AUTO_FREE uint8_t *bytes = xreallocarray(NULL, len, 1);
    AUTO_FREE int16_t *depths = xreallocarray(NULL, len, sizeof(*depths));
    struct code code = {function, start, {bytes, len}, depths};

    if (!target_read(memory, start, bytes, len))
        return BEAM_RETURN_UNKNOWN;

    int depth = find_depth(&code, ip - start, start == entry, is_calling);

    if (depth < 0 || depth % (int)sizeof(uint64_t))
        return BEAM_RETURN_UNKNOWN;
    /* With a link register, the function pushes its return address itself. */
    return depth / (int)sizeof(uint64_t) - ARCH_HAS_LINK_REGISTER;
}
