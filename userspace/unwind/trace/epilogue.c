#include "unwind/trace/epilogue.h"

#include <stdlib.h>

#include "base/u64_map.h"

#define MAX_STEPS 60000
#define MAX_RISE_BYTES (1 << 28)

/* Offsets count from the value that `base` has at the start. */
struct path {
    uint64_t address;
    int base; /* the stack pointer, the frame pointer, or NO_REGISTER where it tells nothing */
    int32_t sp;
    int32_t loaded_from[ARCH_REGISTER_COUNT + 1]; /* plus MAX_RISE_BYTES; 0 for one that was not */
};

static void apply(struct path *path, const struct instruction *instruction)
{
    for (size_t i = 0; i < instruction->action_count; i++) {
        const struct action *action = &instruction->actions[i];
        int64_t place = (action->base == ARCH_SP_REGISTER ? path->sp : 0) + (int64_t)action->number;
        bool is_near = llabs(place) < MAX_RISE_BYTES;
        bool is_by_sp = action->base == ARCH_SP_REGISTER && is_near;
        bool is_by_fp = action->base == ARCH_FP_REGISTER && is_near;

        if (!action_writes(action))
            continue;
        if (action->reg != ARCH_SP_REGISTER) {
            bool is_saved = is_by_sp && action->kind == ACTION_LOAD &&
                            (place >= 0 || path->base == ARCH_FP_REGISTER);

            path->loaded_from[action->reg] = is_saved ? (int32_t)place + MAX_RISE_BYTES : 0;
        } else if (action->kind != ACTION_COPY || !(is_by_sp || is_by_fp)) {
            path->base = NO_REGISTER;
        } else if (is_by_fp) {
            *path = (struct path){path->address, ARCH_FP_REGISTER, .sp = (int32_t)place};
        } else {
            path->sp = (int32_t)place;
        }
    }
    if (instruction->written >> ARCH_SP_REGISTER & 1)
        path->base = NO_REGISTER;
}

static struct frame frame_of(const struct path *path, int via)
{
    const int registers[SAVED_REGISTER_COUNT] = {via, ARCH_FP_REGISTER, ARCH_EXTRA_REGISTER};
    int32_t places[SAVED_REGISTER_COUNT] = {0};

    for (size_t which = 0; which < SAVED_REGISTER_COUNT; which++) {
        if (path->loaded_from[registers[which]])
            places[which] = path->loaded_from[registers[which]] - MAX_RISE_BYTES - path->sp;
    }
    return frame_with_slots(path->base, path->sp, places);
}

bool epilogue_guess_frame(struct code_reader *reader, uint64_t start, struct frame *out)
{
    AUTO_VEC VEC(struct path) paths = {0};
    AUTO(u64_map_free) struct u64_map targets = {0};
    size_t steps = 0;

    VEC_PUSH(&paths, (struct path){start, .base = ARCH_SP_REGISTER});
    for (size_t i = 0; i < paths.len; i++) {
        struct path path = paths.items[i];

        for (enum flow flow = FLOW_ON; flow < FLOW_JUMP && steps++ < MAX_STEPS;) {
            struct instruction instruction = code_reader_decode(reader, path.address);
            struct path taken;

            flow = instruction.flow;
            apply(&path, &instruction);
            if (flow == FLOW_RETURN && path.base != NO_REGISTER) {
                *out = frame_of(&path, instruction.via);
                return out->rule.kind != RULE_UNKNOWN;
            }
            taken = path;
            taken.address += (uint64_t)(int64_t)instruction.distance;
            path.address += instruction.len;
            if (flow != FLOW_CALL && instruction.distance &&
                !u64_map_put(&targets, taken.address, reader))
                VEC_PUSH(&paths, taken);
        }
    }
    return false;
}
