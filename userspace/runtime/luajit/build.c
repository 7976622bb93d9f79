/* LuaJIT exports nothing of its insides. But its interpreter is written in assembly, so the same
 * instructions are in every build, and they hold the offsets that vary and prove the others. */
#include "runtime/luajit/build.h"

#include <stdio.h>
#include <sys/param.h>

#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define WINDOW_BYTES (256 * KIB)
#define SEARCH_MAX_BYTES (1024 * MIB)
#define INTERPRETER_MAX_BYTES (64 * KIB)
#define VERSION_MAX_BYTES 24

#define BYTES(text) ((struct span){(const uint8_t *)(text), sizeof(text) - 1})
#define WORDS(...)                                                                                 \
    ((struct span){(const uint8_t *)(const uint32_t[]){__VA_ARGS__},                               \
                   sizeof((const uint32_t[]){__VA_ARGS__})})

/* The address at which the file first has the bytes, or 0. */
static uint64_t search_file(const struct elf_file *file, struct span wanted)
{
    AUTO_FREE uint8_t *window = xcalloc(WINDOW_BYTES + wanted.len, 1);
    uint64_t left = SEARCH_MAX_BYTES;

    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD || (segment->p_flags & PF_W))
            continue;
        for (uint64_t at = 0; at < segment->p_filesz && left; at += WINDOW_BYTES) {
            size_t len = elf_file_read(file, segment->p_offset + at, window,
                                       MIN(segment->p_filesz - at, WINDOW_BYTES + wanted.len));
            const uint8_t *found = memmem(window, len, wanted.data, wanted.len);

            if (found)
                return segment->p_vaddr + at + (uint64_t)(found - window);
            left -= WINDOW_BYTES;
        }
    }
    return 0;
}

/* The number in the file's first text that starts so, such as "2.1.0-beta3" for "LuaJIT 2.". */
static void read_version(const struct elf_file *file, struct span prefix,
                         char out[VERSION_MAX_BYTES])
{
    uint64_t address = search_file(file, prefix);

    memset(out, 0, VERSION_MAX_BYTES);
    if (address &&
        runtime_read_file(file, address + prefix.len - strlen("2."), out, VERSION_MAX_BYTES - 1))
        out[strspn(out, "0123456789.-abcdefghijklmnopqrstuvwxyzGILNOR")] = '\0';
}

static bool note_function(void *context, const struct fde *fde)
{
    *(struct luajit_code *)context = (struct luajit_code){fde->start, fde->end - fde->start};
    return false;
}

static struct luajit_code function_at(const struct elf_file *file, uint64_t address)
{
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    struct luajit_code code = {0};
    struct cfi_query query = {address, address + 1, NULL, note_function, &code};

    cfi_file_open(file, &cfi);
    if (cfi.section_count)
        cfi_search(&cfi.sections[0], &query);
    return code;
}

/* The offset of the bytes, or the code's length. */
static size_t find_from(struct span code, size_t from, struct span wanted)
{
    const uint8_t *found =
        from < code.len ? memmem(code.data + from, code.len - from, wanted.data, wanted.len) : NULL;

    return found ? (size_t)(found - code.data) : code.len;
}

/* The 32 bits that follow the bytes, or 0. */
static uint32_t operand_after(struct span code, struct span opcode)
{
    size_t at = find_from(code, 0, opcode) + opcode.len;
    uint32_t operand = 0;

    if (at + sizeof(operand) <= code.len)
        memcpy(&operand, code.data + at, sizeof(operand));
    return operand;
}

struct witness {
    const char *subject;
    struct span instructions;
};

static struct error *hear(struct span code, const struct witness *witnesses, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (find_from(code, 0, witnesses[i].instructions) == code.len)
            return error_new("its interpreter has an unknown layout of %s", witnesses[i].subject);
    }
    return NULL;
}

/* A trace is left in one of two ways, and each clears the trace's base. The first one then calls
 * C with all registers on the stack. The routines follow the second, up to the `prologue` of the
 * FFI's callbacks. */
static struct error *find_parts(struct span code, struct span clear, struct span prologue,
                                struct luajit_layout *out)
{
    size_t first = find_from(code, 0, clear);
    size_t routines = find_from(code, first + clear.len, clear) + clear.len;

    if (routines > code.len)
        return error_new("its interpreter leaves traces in an unknown way");
    out->trace_exit = (struct luajit_code){out->interpreter.start + first, routines - first};
    out->routines = (struct luajit_code){out->interpreter.start + routines,
                                         find_from(code, routines, prologue) - routines};
    return NULL;
}

/* The end of BC_JLOOP, which jumps into a trace: it saves r12 and r13, or makes room for spills. */
#define X86_64_INTO_TRACE BYTES("\x48\x83\xec\x10\x4c\x89\x64\x24\x10\x4c\x89\x6c\x24\x08\xff\xe0")
#define ARM64_INTO_TRACE WORDS(0xd10043ff, 0xd61f0360)
#define INTO_TRACE_LEAD_BYTES 36

/* They make a struct luajit_entry. */
#define X86_64_PROLOGUE BYTES("\x53\x41\x57\x41\x56\x48\x83\xec\x28")
#define ARM64_PROLOGUE WORDS(0xd10343ff, 0xa90c7bfd, 0x910303fd, 0xa90b4ff4)

struct __attribute__((packed)) x86_64_access {
    char opcode[3];
    uint32_t displacement; /* from r14 */
    uint32_t immediate;
};

static struct error *read_x86_64(struct span code, struct span lead, struct luajit_layout *out)
{
    uint32_t bias = operand_after(code, BYTES("\x49\x81\xc6")); /* add r14, N */

    out->register_to_global = bias;
    out->traces = bias + operand_after(lead, BYTES("\x49\x8b\x8e"));     /* mov rcx, [r14 + N] */
    out->trace_base = bias + operand_after(lead, BYTES("\x49\x89\x96")); /* mov [r14 + N], rdx */

    struct x86_64_access activity = {
        {'\x41', '\xc7', '\x86'}, LUAJIT_GLOBAL_ACTIVITY - bias, (uint32_t)LUAJIT_IN_C_FUNCTION};
    struct x86_64_access running = {{'\x49', '\x89', '\xae'}, out->trace_base - 8 - bias, 0};
    struct x86_64_access clear = {{'\x49', '\xc7', '\x86'}, out->trace_base - bias, 0};
    const struct witness witnesses[] = {
        {"its frame", X86_64_PROLOGUE},
        {"its frame's thread", BYTES("\x48\x8b\x6c\x24\x10")},
        {"its frame's link", BYTES("\x4c\x8b\x7d\x50\x4c\x89\x7c\x24\x20")},
        {"threads", BYTES("\x48\x89\x55\x20")},
        {"closures", BYTES("\x48\x8b\x5d\x20")},
        {"prototypes", BYTES("\x4c\x8b\x7b\xb4")},
        {"traces", BYTES("\x48\x8b\x04\xc1\x48\x8b\x40\x58")},
        {"the global state", {(const uint8_t *)&activity, sizeof(activity)}},
        {"the running thread", {(const uint8_t *)&running, sizeof(running) - sizeof(uint32_t)}},
    };

    TRY(hear(code, witnesses, ARRAY_LEN(witnesses)));
    return find_parts(code, (struct span){(const uint8_t *)&clear, sizeof(clear)}, X86_64_PROLOGUE,
                      out);
}

/* A load or store of 64 bits at an offset from x22. */
#define ARM64_LOAD(number) (0xf94002c0U | (number))
#define ARM64_STORE(number) (0xf90002c0U | (number))
#define ARM64_OFFSET_FIELD 0x3ffc00U
#define ARM64_OFFSET_SHIFT 7

static uint32_t arm64_offset(struct span code, uint32_t access)
{
    for (struct cursor cursor = cursor_over(code); !cursor.failed;) {
        uint32_t instruction = cursor_u32(&cursor);

        if ((instruction & ~ARM64_OFFSET_FIELD) == access)
            return (instruction & ARM64_OFFSET_FIELD) >> ARM64_OFFSET_SHIFT;
    }
    return 0;
}

static struct error *read_arm64(struct span code, struct span lead, struct luajit_layout *out)
{
    out->traces = arm64_offset(lead, ARM64_LOAD(0));
    out->trace_base = arm64_offset(lead, ARM64_STORE(19));

    const struct witness witnesses[] = {
        {"its frame", ARM64_PROLOGUE},
        {"its frame's thread", WORDS(0xf9000bf7)},
        {"its frame's link", WORDS(0xf90003fc, 0xf9002ae8)},
        {"threads", WORDS(0xa94226f3)},
        {"closures", WORDS(0xf9401055)},
        {"prototypes", WORDS(0xf85b42b4)},
        {"traces", WORDS(0xf9402f9b)},
        {"the global state", WORDS(0xb900bac8)},
        {"the running thread",
         WORDS(ARM64_STORE(23) | (out->trace_base - 8) << ARM64_OFFSET_SHIFT)},
    };

    TRY(hear(code, witnesses, ARRAY_LEN(witnesses)));
    return find_parts(code, WORDS(ARM64_STORE(31) | out->trace_base << ARM64_OFFSET_SHIFT),
                      ARM64_PROLOGUE, out);
}

static struct error *read_layout(const struct elf_file *file, struct luajit_layout *out)
{
    bool is_arm64 = file->machine == EM_AARCH64;
    uint64_t into_trace = search_file(file, is_arm64 ? ARM64_INTO_TRACE : X86_64_INTO_TRACE);

    if (!into_trace)
        return error_new("it was built without GC64 or without its JIT, or is too old");
    out->interpreter = function_at(file, into_trace);

    uint64_t offset = into_trace - out->interpreter.start;
    size_t len = MIN(out->interpreter.len, INTERPRETER_MAX_BYTES);
    AUTO_FREE uint8_t *bytes = xcalloc(len + 1, 1);

    if (offset >= len || offset < INTO_TRACE_LEAD_BYTES ||
        !runtime_read_file(file, out->interpreter.start, bytes, len))
        return error_new("its interpreter has no unwind information");

    struct span code = {bytes, len};
    struct span lead = {bytes + offset - INTO_TRACE_LEAD_BYTES, INTO_TRACE_LEAD_BYTES};

    return is_arm64 ? read_arm64(code, lead, out) : read_x86_64(code, lead, out);
}

struct error *luajit_build_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct wanted_symbol own = {.name = "luaJIT_setmode"};
    char version[VERSION_MAX_BYTES];

    out->is_present = true;
    runtime_find_symbols(file, &own, 1);
    if (!own.is_found) {
        read_version(file, BYTES(": Lua 5."), version);
        snprintf(out->version, sizeof(out->version), "%s", version);
        return error_new("it is not LuaJIT, the only Lua whose functions can be shown");
    }
    read_version(file, BYTES("LuaJIT 2."), version);
    snprintf(out->version, sizeof(out->version), "5.1 (LuaJIT%s%s)", *version ? " " : "", version);
    if (strncmp(version, "2.1.", strlen("2.1.")) != 0)
        return error_new("only LuaJIT 2.1 is supported");
    return read_layout(file, (struct luajit_layout *)out->facts);
}
