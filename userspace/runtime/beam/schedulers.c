#include "runtime/beam/schedulers.h"

#include <string.h>

#define CACHE_LINE_BYTES 64

/* The register file holds 1,024 terms and as many floats, and a little more. */
#define REGISTER_FILE_MIN_BYTES (16 * KIB)
#define LOOP_RECORD_SEARCH_WORDS 96
#define EXIT_CALL_MAX_BYTES 48

/* Between the register file and the thread's block lie a few frames and its static variables. */
#define THREAD_BLOCK_MAX_DISTANCE MIB
#define THREAD_BLOCK_WORDS 512
#define MUSL_ARM64_THREAD_BYTES 200
#define STATIC_TLS_MAX_BYTES (64 * KIB)

static bool find_first(const struct beam_globals *globals, uint64_t *address,
                       struct beam_scheduler *out)
{
    struct beam_range candidates = beam_global_candidates(globals, globals->build->schedulers);

    for (size_t i = candidates.start; beam_range_holds(&candidates, i); i++) {
        *address = globals->words[i];
        if (beam_is_allocated(globals, *address) && *address % CACHE_LINE_BYTES == 0 &&
            target_read(globals->memory, *address, out, sizeof(*out)) && out->registers &&
            out->registers % CACHE_LINE_BYTES == 0 &&
            out->thread - out->registers - REGISTER_FILE_MIN_BYTES < THREAD_BLOCK_MAX_DISTANCE)
            return true;
    }
    return false;
}

/* Whether the code at `address` passes the message to a function. */
static bool refers_to(struct target_memory *memory, uint64_t address, uint64_t message)
{
    uint8_t code[EXIT_CALL_MAX_BYTES];
    int32_t field;

    if (!target_read(memory, address, code, sizeof(code)))
        return false;
    for (size_t at = 0; at + sizeof(field) <= sizeof(code); at += ARCH_INSTRUCTION_ALIGNMENT) {
        memcpy(&field, code + at, sizeof(field));

        uint64_t number = (uint64_t)(int64_t)field;

        /* The add that follows an adrp; or an operand, relative to its end or absolute. */
        if (BEAM_IS_ARM64 ? ((uint32_t)field & 0xfffffc00) == (0x91000000 | (message & 0xfff) << 10)
                          : address + at + sizeof(field) + number == message || number == message)
            return true;
    }
    return false;
}

/* The loop aligns the stack pointer and never returns, so it keeps no note of where its return
 * address is. Old ones lie around, but only the true one leads to the complaint that it returned.
 */
static bool find_loop_record(const struct beam_globals *globals, uint64_t registers,
                             struct beam_layout *layout)
{
    uint64_t words[LOOP_RECORD_SEARCH_WORDS];

    if (!target_read(globals->memory, registers + REGISTER_FILE_MIN_BYTES, words, sizeof(words)))
        return false;
    for (size_t i = ARRAY_LEN(words); --i;) {
        uint64_t address = words[i] & ~arch_signature_bits();

        if (beam_range_holds(&globals->build->code, address - globals->load_bias) &&
            refers_to(globals->memory, address,
                      globals->build->exit_message + globals->load_bias)) {
            layout->loop_return = address;
            layout->loop_record = REGISTER_FILE_MIN_BYTES + (i - 1) * sizeof(uint64_t);
            return true;
        }
    }
    return false;
}

/* On arm64 the thread pointer is at the end of the thread's block, whose size depends on the C
 * library's version. glibc has the address of a vector there, which points back to just behind it.
 * musl has that address in the word before. */
static uint64_t find_thread_bias(struct target_memory *memory, uint64_t thread)
{
    uint64_t musl_pointer = thread + MUSL_ARM64_THREAD_BYTES;

    if (target_u64(memory, thread) == thread &&
        target_u64(memory, musl_pointer - sizeof(uint64_t)) - musl_pointer < STATIC_TLS_MAX_BYTES)
        return MUSL_ARM64_THREAD_BYTES;
    for (uint64_t bias = 16; bias < THREAD_BLOCK_WORDS * sizeof(uint64_t); bias += 16) {
        uint64_t head[2];

        if (!target_read(memory, thread + bias, head, sizeof(head)))
            break;
        if (head[0] >> 16 && !head[1] &&
            target_u64(memory, head[0] + sizeof(head)) - (thread + bias + sizeof(head)) <
                STATIC_TLS_MAX_BYTES)
            return bias;
    }
    return 0;
}

/* pthread_setspecific keeps a thread's first values in its block, or right behind it. */
static bool find_slot(struct target_memory *memory, uint64_t thread, uint64_t scheduler,
                      struct beam_layout *layout)
{
    uint64_t words[32];

    layout->thread_bias = BEAM_IS_ARM64 ? find_thread_bias(memory, thread) : 0;
    if (BEAM_IS_ARM64 && !layout->thread_bias)
        return false;
    for (uint64_t first = 0; first < THREAD_BLOCK_WORDS; first += ARRAY_LEN(words)) {
        if (!target_read(memory, thread + first * sizeof(*words), words, sizeof(words)))
            return false;
        for (size_t i = 0; i < ARRAY_LEN(words); i++) {
            layout->scheduler_slot = (first + i) * sizeof(*words) - layout->thread_bias;
            if (words[i] == scheduler)
                return true;
        }
    }
    return false;
}

struct error *beam_schedulers_learn(const struct beam_globals *globals, struct beam_layout *layout)
{
    struct beam_scheduler first;
    uint64_t address;

    if (!find_first(globals, &address, &first) || first.number != 1 || first.is_dirty)
        return error_new("its schedulers are not laid out as in OTP %u", globals->release->number);
    if (!find_loop_record(globals, first.registers, layout))
        return error_new("the caller of its schedulers' loop was not found");
    if (!find_slot(globals->memory, first.thread, address, layout))
        return error_new("its C library keeps a thread's data in an unknown way");
    return NULL;
}
