#include "runtime/beam/shared_code.h"

#include <string.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "unwind/trace/instruction.h"

#define DESCRIPTOR_VERSION 1
#define ACTION_COUNT 2 /* 1 for a load, 2 for a purge */
#define LIST_ATTEMPTS 4
#define MAX_ENTRIES 24000
#define RECORD_MAX_BYTES (64 * KIB)
#define LOOP_MAX_BYTES 2048
#define STUBS_MAX_DISTANCE (16 * KIB)

/* The sizes of the emulator's structs, to which their names are added. */
#define RECORD_BYTES 32
#define RECORD_NAME 26
#define RANGE_BYTES 16
#define RANGE_NAME 14

/* gdb's struct jit_code_entry. */
struct entry {
    uint64_t next;
    uint64_t previous;
    uint64_t record;
    uint64_t record_bytes;
};

enum {
    RECORD_EMULATOR,
    RECORD_MODULE
};

struct record {
    uint32_t kind;
    uint32_t padding;
    union {
        struct {
            uint32_t has_frame_pointers;
            uint32_t padding;
            uint64_t normal_exit;
        } emulator;
        struct {
            uint64_t start;
            uint32_t range_count;
            uint32_t bytes;
        } module;
    };
};

/* The oldest entries. */
enum {
    SHARED,
    STUBS,
    EMULATOR,
    OLDEST_COUNT
};

/* Gives the oldest entry, and the start of the oldest records. */
static bool read_oldest(struct target_memory *memory, uint64_t head, struct entry *last,
                        struct record records[OLDEST_COUNT])
{
    uint64_t addresses[OLDEST_COUNT] = {0};

    *last = (struct entry){.next = head};
    for (size_t count = 0; last->next; count++) {
        if (count == MAX_ENTRIES || !target_read(memory, last->next, last, sizeof(*last)) ||
            !last->record || last->record_bytes < RECORD_BYTES || last->record_bytes > INT32_MAX)
            return false;
        memmove(addresses + 1, addresses, sizeof(addresses) - sizeof(*addresses));
        addresses[0] = last->record;
    }
    for (size_t i = 0; i < OLDEST_COUNT; i++) {
        if (!target_read(memory, addresses[i], &records[i], sizeof(records[i])) ||
            records[i].kind != (i == EMULATOR ? RECORD_EMULATOR : RECORD_MODULE))
            return false;
    }
    return true;
}

static void read_ranges(struct target_memory *memory, const struct entry *entry, uint64_t base,
                        struct beam_layout *layout)
{
    const struct {
        const char *name;
        struct beam_range *range;
    } wanted[] = {
        {"global::process_main", &layout->loop},
        {"global::call_nif_shared", &layout->call_nif},
        {"global::call_bif_shared", &layout->call_bif},
    };
    size_t len = MIN(entry->record_bytes, RECORD_MAX_BYTES);
    AUTO_FREE uint8_t *bytes = xcalloc(len, 1);
    struct cursor cursor = cursor_over((struct span){bytes, len});

    if (!target_read(memory, entry->record, bytes, len))
        return;
    cursor_span(&cursor, RECORD_NAME - sizeof(uint16_t));
    cursor_span(&cursor, cursor_u16(&cursor) + RECORD_BYTES - RECORD_NAME);
    while (cursor_left(&cursor) && !cursor.failed) {
        uint32_t start = cursor_u32(&cursor);
        uint32_t end = cursor_u32(&cursor);
        uint32_t line_count = cursor_u32(&cursor);
        struct span name = cursor_span(&cursor, cursor_u16(&cursor));

        cursor_span(&cursor, RANGE_BYTES - RANGE_NAME);
        for (size_t i = 0; !line_count && start < end && i < ARRAY_LEN(wanted); i++) {
            if (name.len == strlen(wanted[i].name) + 1 &&
                !memcmp(name.data, wanted[i].name, name.len))
                *wanted[i].range = (struct beam_range){base + start, end - start};
        }
    }
}

/* The last global variable whose address the loop has as a constant. */
static uint64_t find_last_global(const struct beam_globals *globals, struct span code)
{
    uint64_t constant = 0;
    uint64_t last = 0;

    for (size_t at = 0; at + sizeof(constant) <= code.len; at += ARCH_INSTRUCTION_ALIGNMENT) {
        uint64_t bytes;

        memcpy(&bytes, code.data + at, sizeof(bytes));
        if (!BEAM_IS_ARM64) {
            constant = globals->range.start >> 32 ? bytes : (uint32_t)bytes;
        } else if ((bytes & 0x5f800000) == 0x52800000) { /* movz, or with bit 29 movk */
            unsigned shift = (bytes >> 21 & 3) * 16;

            constant = bytes >> 29 & 1 ? constant & ~(UINT64_C(0xffff) << shift) : 0;
            constant |= (bytes >> 5 & 0xffff) << shift;
        }
        if (beam_range_holds(&globals->range, constant))
            last = constant;
    }
    return last;
}

/* The loop loads a process's stack pointer, and stores where it stands and in which function. */
static bool read_loop(struct span code, struct beam_layout *layout)
{
    bool stores_ip = false;
    bool has_bias = false;

    for (size_t at = 0; at < code.len;) {
        struct instruction instruction = instruction_decode(code, at);

        for (size_t i = 0; i < instruction.action_count; i++) {
            const struct action *action = &instruction.actions[i];
            uint64_t number = (uint64_t)(int64_t)action->number;

            if (action->kind == ACTION_COPY && action->reg == ARCH_EXTRA_REGISTER &&
                action->base == ARCH_SP_REGISTER) {
                layout->register_bias = number;
                has_bias = true;
            }
            if (action->base != BEAM_PROCESS_REGISTER)
                continue;
            if (action->kind == ACTION_LOAD && action->reg == BEAM_STACK_REGISTER)
                layout->process_sp = number;
            if (action->kind == ACTION_STORE) {
                stores_ip |= number == layout->process_ip;
                layout->process_function = MAX(layout->process_function, number);
            }
        }
        at += instruction.len;
    }
    return has_bias && stores_ip && layout->process_sp && layout->process_sp < INT8_MAX &&
           layout->process_function > layout->process_ip &&
           layout->process_function < BEAM_PROCESS_MAX_BYTES;
}

static bool find_descriptor(const struct beam_globals *globals, struct entry *oldest,
                            struct record records[OLDEST_COUNT])
{
    /* A version and an action, the entry of that action, and the newest entry. */
    for (size_t i = 0; i + 2 < globals->count; i++) {
        const uint64_t *words = globals->words + i;

        if ((uint32_t)words[0] != DESCRIPTOR_VERSION || (words[0] >> 32) - 1 >= ACTION_COUNT ||
            !beam_is_allocated(globals, words[2]))
            continue;
        /* A purge may free an entry while the list is read. */
        for (int attempt = 0; attempt < LIST_ATTEMPTS; attempt++) {
            uint64_t head = target_u64(globals->memory, beam_global_address(globals, i + 2));

            if (read_oldest(globals->memory, head, oldest, records))
                return true;
        }
    }
    return false;
}

struct error *beam_shared_code_learn(const struct beam_globals *globals, struct beam_layout *layout,
                                     uint64_t *active_index)
{
    struct record records[OLDEST_COUNT];
    struct entry oldest;
    uint8_t code[LOOP_MAX_BYTES];

    if (!find_descriptor(globals, &oldest, records))
        return error_new("its JIT's list of code was not found, or has over %d entries",
                         MAX_ENTRIES);

    uint64_t start = records[SHARED].module.start;
    uint64_t stubs = records[STUBS].module.start;

    layout->first_block =
        (struct beam_range){start - start % ARCH_PAGE_BYTES, globals->release->block_bytes};
    layout->shared = (struct beam_range){start, stubs + records[STUBS].module.bytes - start};
    layout->normal_exit = records[EMULATOR].emulator.normal_exit;
    layout->has_frame_pointers = records[EMULATOR].emulator.has_frame_pointers;
    layout->process_heap = globals->release->process_heap;
    layout->process_ip = globals->release->process_ip;
    read_ranges(globals->memory, &oldest, start, layout);
    if (stubs - start - records[SHARED].module.bytes > STUBS_MAX_DISTANCE ||
        !beam_range_holds(&layout->shared, layout->normal_exit) || !layout->call_nif.bytes ||
        !layout->call_bif.bytes || layout->loop.bytes > sizeof(code) ||
        !target_read(globals->memory, layout->loop.start, code, layout->loop.bytes))
        return error_new("its JIT's shared code is not that of OTP %u", globals->release->number);

    struct span loop = {code, layout->loop.bytes};

    *active_index = find_last_global(globals, loop);
    if (!read_loop(loop, layout) || !*active_index)
        return error_new("its processes are not laid out as in OTP %u", globals->release->number);
    return NULL;
}
