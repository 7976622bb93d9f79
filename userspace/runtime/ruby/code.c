#include "runtime/ruby/code.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define CALLER_MAX_BYTES (16 * KIB)
#define MAX_CALLEES 64
#define GETTER_MAX_BYTES 96

/* It has the code of every instruction. No other callee of a small function comes near that. */
#define CORE_MIN_BYTES (12 * KIB)

#define X86_CALL_BYTES 5
#define ARM64_INSTRUCTION_BYTES 4

struct functions {
    struct ruby_range items[MAX_CALLEES];
    size_t count;
    struct u64_list starts;
};

static int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static uint32_t load_u32(const uint8_t *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof(value));
    return value;
}

static bool note_function(void *context, const struct fde *fde)
{
    struct functions *functions = context;
    size_t index = u64_list_lower_bound(&functions->starts, fde->start);

    if (index < functions->starts.len && functions->starts.items[index] == fde->start)
        functions->items[functions->count++] =
            (struct ruby_range){fde->start, fde->end - fde->start};
    return functions->count < MAX_CALLEES;
}

/* Keeps those of `starts` at which a function begins, and frees the list. */
static void find_functions(const struct cfi_file *cfi, struct functions *functions)
{
    struct cfi_query query = {0, UINT64_MAX, &functions->starts, note_function, functions};

    u64_list_sort_unique(&functions->starts);
    if (cfi->section_count && functions->starts.len)
        cfi_search(&cfi->sections[0], &query);
    VEC_FREE(&functions->starts);
}

static struct ruby_range function_at(const struct cfi_file *cfi, uint64_t start)
{
    struct functions functions = {0};

    VEC_PUSH(&functions.starts, start);
    find_functions(cfi, &functions);
    return functions.items[0];
}

/* Direct calls and jumps. On x86-64 no instruction is decoded, but what is no call hardly ever
 * leads to the start of a function. */
static struct functions find_callees(const struct cfi_file *cfi, struct ruby_range caller)
{
    struct functions callees = {0};
    uint8_t code[CALLER_MAX_BYTES];
    size_t len = caller.bytes;

    if (len > sizeof(code) || !runtime_read_file(cfi->elf, caller.start, code, len))
        return callees;
    if (cfi->elf->machine == EM_AARCH64) {
        for (size_t at = 0; at + ARM64_INSTRUCTION_BYTES <= len; at += ARM64_INSTRUCTION_BYTES) {
            uint32_t word = load_u32(code + at);

            if ((word & 0x7c000000) == 0x14000000)
                VEC_PUSH(&callees.starts, caller.start + at + (uint64_t)sign_extend(word << 2, 28));
        }
    } else {
        for (size_t end = X86_CALL_BYTES; end <= len; end++) {
            if ((code[end - X86_CALL_BYTES] & 0xfe) == 0xe8)
                VEC_PUSH(&callees.starts,
                         caller.start + end + (uint64_t)sign_extend(load_u32(code + end - 4), 32));
        }
    }
    find_functions(cfi, &callees);
    return callees;
}

static struct ruby_loop loop_at(const struct cfi_file *cfi, struct ruby_range entry)
{
    struct functions callees = find_callees(cfi, entry);
    struct ruby_loop loop = {.entry = entry};

    for (size_t i = 0; i < callees.count; i++) {
        if (callees.items[i].bytes >= MAX(loop.core.bytes, CORE_MIN_BYTES))
            loop.core = callees.items[i];
    }
    return loop;
}

/* vm_exec is the one callee of rb_iseq_eval that calls a huge function. */
bool ruby_find_loop(const struct elf_file *file, uint64_t vm_exec, uint64_t rb_iseq_eval,
                    struct ruby_loop *out)
{
    AUTO_CFI_FILE struct cfi_file cfi;
    size_t found = 0;

    cfi_file_open(file, &cfi);
    if (vm_exec) {
        *out = loop_at(&cfi, function_at(&cfi, vm_exec));
        return out->entry.bytes;
    }

    struct functions callees = find_callees(&cfi, function_at(&cfi, rb_iseq_eval));

    for (size_t i = 0; i < callees.count; i++) {
        struct ruby_loop loop = loop_at(&cfi, callees.items[i]);

        if (loop.core.bytes) {
            *out = loop;
            found++;
        }
    }
    return found == 1;
}

static void add_load(struct ruby_collector_path *path, uint64_t from)
{
    if (path->load_count < RUBY_MAX_LOADS)
        path->loads[path->load_count] = from;
    path->load_count++;
}

static bool begins_with(const uint8_t *code, const char *bytes)
{
    return !memcmp(code, bytes, strlen(bytes));
}

/* All goes through rax. `code` has room for one more instruction. */
static bool follow_x86_64(const uint8_t *code, struct ruby_range function,
                          struct ruby_collector_path *path)
{
    uint64_t base = 0; /* rax, until something is loaded into it */

    for (const uint8_t *at = code; at < code + function.bytes;) {
        uint64_t wide = (uint64_t)sign_extend(load_u32(at + 3), 32);
        uint64_t relative = function.start + (uint64_t)(at - code) + 7 + wide;

        if (begins_with(at, "\x48\x8d\x05")) { /* lea N(%rip) */
            base = relative;
            at += 7;
        } else if (begins_with(at, "\x48\x8b\x05") || begins_with(at, "\x48\x8b\x80")) {
            add_load(path, at[2] == 0x05 ? relative : wide); /* mov N(%rip), mov N(%rax) */
            at += 7;
        } else if (begins_with(at, "\x48\x8b") && !at[2]) { /* mov (%rax) */
            add_load(path, base);
            at += 3;
        } else if (begins_with(at, "\x0f\xb6\x40")) { /* movzbl N(%rax) */
            add_load(path, at[3]);
            at += 4;
        } else if (begins_with(at, "\xc0\xe8") || begins_with(at, "\xc1\xe8")) { /* shr */
            path->bit = at[2];
            return true;
        } else {
            at++;
        }
    }
    return false;
}

static bool follow_arm64(const uint8_t *code, struct ruby_range function,
                         struct ruby_collector_path *path)
{
    uint64_t base = 0;

    for (size_t at = 0; at < function.bytes; at += ARM64_INSTRUCTION_BYTES) {
        uint32_t word = load_u32(code + at);
        uint64_t immediate = word >> 10 & 0xfff;

        if ((word & 0x9f000000) == 0x90000000) { /* adrp */
            base = ((function.start + at) & ~0xfffULL) +
                   ((uint64_t)sign_extend((word >> 3 & 0x1ffffc) | (word >> 29 & 3), 21) << 12);
        } else if ((word & 0xffc00000) == 0x91000000 && base) { /* add */
            base += immediate;
        } else if ((word & 0x3fc00000) == 0x39400000) { /* ldr of any width */
            add_load(path, base + (immediate << (word >> 30)));
            base = 0;
        } else if ((word & 0x7f800000) == 0x53000000) { /* ubfx */
            path->bit = word >> 16 & 0x3f;
            return path->bit == (word >> 10 & 0x3f);
        }
    }
    return false;
}

void ruby_find_collector(const struct elf_file *file, struct ruby_range rb_during_gc,
                         struct ruby_collector_path *out)
{
    uint8_t code[GETTER_MAX_BYTES + 8] = {0};

    *out = (struct ruby_collector_path){0};
    if (rb_during_gc.bytes > GETTER_MAX_BYTES ||
        !runtime_read_file(file, rb_during_gc.start, code, rb_during_gc.bytes) ||
        !(file->machine == EM_AARCH64 ? follow_arm64 : follow_x86_64)(code, rb_during_gc, out))
        out->load_count = 0;
}
