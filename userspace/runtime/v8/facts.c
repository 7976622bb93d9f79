#include "runtime/v8/facts.h"

#include <stdio.h>
#include <string.h>

#include "runtime/symbols.h"
#include "runtime/v8/heap.h"
#include "runtime/v8/instructions.h"

#define PREFIX "v8dbg_"
#define MAX_ISOLATE_BYTES (1 << 20)
#define MAX_FUNCTION_BYTES 4096
#define UNSIZED_FUNCTION_BYTES 64

/* For an instance type that a version does not have. */
#define NO_TYPE UINT16_MAX

#define IN_ALL                                                                                     \
    .map_type = 12, .array_length = 8, .array_data = 16, .string_length = 12, .string_chars = 16,  \
    .cons_first = 16, .cons_second = 24, .sliced_parent = 16, .sliced_offset = 24,                 \
    .thin_actual = 16, .external_resource = 16, .shared_data = 8, .scope_local_count_index = 2,    \
    .script_source = 8, .script_name = 16, .script_line_ends = 56, .code_kind_mask = 15,           \
    .first_nonstring_type = 128

#define BEFORE_11_8                                                                                \
    .function_shared = 24, .function_context = 32, .code_data = 16, .code_positions = 24,          \
    .bytecode_positions = 32, .code_flags = 48, .baseline_kind = 11,                               \
    .trusted_bytes_type = NO_TYPE, .record_heap = 16

/* Instructions follow the header of their Code, which is padded to their alignment. */
#define BEFORE_11                                                                                  \
    .stream_header = ARCH_HAS_LINK_REGISTER ? 96 : 128, .code_size = 40, .stream_type = NO_TYPE

#define SINCE_11_8                                                                                 \
    .function_shared = 32, .function_context = 40, .code_data = 8, .code_positions = 16,           \
    .stream_header = 32, .functions_have_ids = true

#define SINCE_12 .bytecode_positions = 24, .bytecode_data = 64

#define BEFORE_12_9                                                                                \
    .shared_scope = 16, .shared_script = 32, .shared_flags = 48, .scope_locals_index = 3,          \
    .shared_wrapper_type = NO_TYPE

#define SINCE_12_9                                                                                 \
    .shared_scope = 24, .shared_script = 40, .shared_flags = 56, .scope_locals_index = 5

#define BEFORE_13                                                                                  \
    .deopt_literals_index = 2, .deopt_shared_index = 6, .deopt_inlinings_index = 7,                \
    .position_flag_bits = 1

#define SINCE_13                                                                                   \
    .deopt_literals_index = 3, .deopt_shared_index = 7, .deopt_inlinings_index = 8,                \
    .code_flags = 52, .code_size = 56, .page_record = 8

/* Each version's layout. No symbol gives some of it, such as where a Code has its positions. That
 * part holds only while the members around it stay, so a file's symbols have to agree with all that
 * is listed here. Only instance types are free: they shift with the options of a build. */
static const struct release {
    int32_t major;
    int32_t minor;
    struct v8_facts known;
} releases[] = {
    {10, 2, {IN_ALL, BEFORE_11, BEFORE_11_8, BEFORE_12_9, BEFORE_13, .bytecode_data = 56}},
    {10, 8, {IN_ALL, BEFORE_11, BEFORE_11_8, BEFORE_12_9, BEFORE_13, .bytecode_data = 54}},
    {11,
     3,
     {IN_ALL, BEFORE_11_8, BEFORE_12_9, BEFORE_13, .bytecode_data = 54, .stream_header = 16,
      .code_size = 56}},
    {11,
     8,
     {IN_ALL, SINCE_11_8, BEFORE_12_9, BEFORE_13, .bytecode_positions = 32, .bytecode_data = 52,
      .code_flags = 40, .code_size = 44, .baseline_kind = 11, .trusted_bytes_type = NO_TYPE,
      .record_heap = 16}},
    {12,
     4,
     {IN_ALL, SINCE_11_8, SINCE_12, BEFORE_12_9, BEFORE_13, .code_flags = 48, .code_size = 52,
      .baseline_kind = 10, .record_heap = 24}},
    {12,
     9,
     {IN_ALL, SINCE_11_8, SINCE_12, SINCE_12_9, BEFORE_13, .code_flags = 48, .code_size = 52,
      .baseline_kind = 10, .exit_position_mode = 16, .jump_loop = 0x8e, .page_record = 8,
      .record_heap = 64}},
    {13,
     6,
     {IN_ALL, SINCE_11_8, SINCE_12, SINCE_12_9, SINCE_13, .baseline_kind = 10,
      .position_flag_bits = 1, .exit_position_mode = 17, .jump_loop = 0x92, .safepoint_count = 4,
      .record_heap = 64}},
    {14,
     1,
     {IN_ALL, SINCE_11_8, SINCE_12, SINCE_12_9, SINCE_13, .baseline_kind = 10,
      .position_flag_bits = 2, .jump_loop = 0x95, .safepoint_count = 4, .record_heap = 64}},
    {14,
     6,
     {IN_ALL, SINCE_11_8, SINCE_12, SINCE_12_9, SINCE_13, .baseline_kind = 11,
      .position_flag_bits = 2, .jump_loop = 0x95, .safepoint_count = 4, .record_heap = 64}},
};

static const struct {
    size_t offset;
    const char *member;
    const char *symbols[2];
} members[] = {
#define X(member, ...) {offsetof(struct v8_facts, member), #member, {__VA_ARGS__}},
    V8_FACTS(X)
#undef X
};

/* What is compiled into the walker and the namer. */
static const struct {
    const char *symbol;
    int32_t value;
} assumptions[] = {
    {"TaggedSize", sizeof(uint64_t)}, /* 4 with pointer compression */
    {"HeapObjectTag", V8_TAG},
    {"SmiShiftSize", V8_SMI_SHIFT - 1},
    {"StringRepresentationMask", V8_STRING_REPRESENTATION},
    {"OneByteStringTag", V8_STRING_IS_ONE_BYTE},
    {"SeqStringTag", V8_STRING_SEQUENTIAL},
    {"ConsStringTag", V8_STRING_CONS},
    {"ExternalStringTag", V8_STRING_EXTERNAL},
    {"SlicedStringTag", V8_STRING_SLICED},
    {"ThinStringTag", V8_STRING_THIN},
    {"CodeKindFieldShift", 0},
    {"ContextRegister", V8_ENCODED(V8_CONTEXT_REGISTER)},
    {"JSFunctionRegister", V8_ENCODED(V8_FUNCTION_REGISTER)},
    {"InterpreterBytecodeOffsetRegister", V8_ENCODED(V8_OFFSET_REGISTER)},
    {"InterpreterBytecodeArrayRegister", V8_ENCODED(V8_BYTECODE_REGISTER)},
    {"off_fp_context", V8_FP_CONTEXT},
    {"off_fp_function", V8_FP_FUNCTION},
    {"off_fp_bytecode_array", V8_FP_BYTECODE},
    {"off_fp_bytecode_offset", V8_FP_BYTECODE_OFFSET},
};

enum {
    MAJOR,
    MINOR,
    BUILD,
    BYTECODE_SIZES,
    ISOLATE_BUILTINS,
    ISOLATE_BUILTINS_SIZE,
    HEAP_CALLER,
    MARK_COMPACT,
    C_ENTRY,
    OLD_C_ENTRY,
    WANTED_COUNT
};

struct reading {
    const struct elf_file *file;
    struct v8_facts *facts;
    bool holds[ARRAY_LEN(assumptions)];
    size_t count;
};

static uint16_t *member_of(struct v8_facts *facts, size_t index)
{
    return (uint16_t *)((char *)facts + members[index].offset);
}

static bool matches(const char *name, const char *pattern)
{
    size_t len = pattern ? strlen(pattern) : 0;

    return len > 2 && !strncmp(name, pattern, len) && (!name[len] || pattern[len - 1] == '_');
}

static void read_constant(void *context, const char *name, const GElf_Sym *symbol)
{
    struct reading *reading = context;
    int32_t value;

    if (!runtime_read_file(reading->file, symbol->st_value, &value, sizeof(value)))
        return;
    name += strlen(PREFIX);
    reading->count++;
    for (size_t i = 0; i < ARRAY_LEN(assumptions); i++) {
        if (!strcmp(name, assumptions[i].symbol))
            reading->holds[i] = value == assumptions[i].value;
    }
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        if (matches(name, members[i].symbols[0]) || matches(name, members[i].symbols[1]))
            *member_of(reading->facts, i) = value > 0 && value < NO_TYPE ? (uint16_t)value : 0;
    }
}

static struct error *read_constants(const struct elf_file *file, struct v8_facts *facts)
{
    struct reading reading = {.file = file, .facts = facts};
    struct v8_facts known = *facts;

    runtime_each_symbol(file, PREFIX, read_constant, &reading);
    if (!reading.count)
        return error_new("it was built without the " PREFIX " symbols");
    for (size_t i = 0; i < ARRAY_LEN(assumptions); i++) {
        if (!reading.holds[i])
            return error_new("its " PREFIX "%s is not %d", assumptions[i].symbol,
                             assumptions[i].value);
    }
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        uint16_t found = *member_of(facts, i);
        uint16_t expected = *member_of(&known, i);

        if (!found)
            return error_new("its " PREFIX " symbols do not give %s", members[i].member);
        if (expected && found != expected)
            return error_new("its layout is not that of its version: %s is %u, not %u",
                             members[i].member, found, expected);
    }
    return NULL;
}

static int32_t read_number(const struct elf_file *file, const struct wanted_symbol *symbol)
{
    int32_t value;

    return symbol->is_found && runtime_read_file(file, symbol->address, &value, sizeof(value))
               ? value
               : 0;
}

static void read_bytecode_sizes(const struct elf_file *file, const struct wanted_symbol *symbol,
                                struct v8_facts *facts)
{
    size_t count = symbol->size / V8_OPERAND_SCALES;

    if (!symbol->is_found || count > V8_MAX_BYTECODES || symbol->size % V8_OPERAND_SCALES)
        return;
    for (size_t scale = 0; scale < V8_OPERAND_SCALES; scale++) {
        if (!runtime_read_file(file, symbol->address + scale * count, facts->bytecode_sizes[scale],
                               count))
            memset(facts->bytecode_sizes[scale], 0, count);
    }
}

/* Gives 0 where the file lacks the function, or its code is not as expected. */
static uint32_t read_offset(const struct elf_file *file, const struct wanted_symbol *function,
                            uint32_t (*find)(struct span code))
{
    uint8_t code[MAX_FUNCTION_BYTES];
    size_t len = function->size ?: UNSIZED_FUNCTION_BYTES;

    if (!function->is_found || len > sizeof(code) ||
        !runtime_read_file(file, function->address, code, len))
        return 0;

    uint32_t offset = find((struct span){code, len});

    return offset < MAX_ISOLATE_BYTES ? offset : 0;
}

static struct error *find_text(const struct elf_file *file, struct v8_facts *facts)
{
    for (size_t i = 0; i < file->segments.len; i++) {
        GElf_Phdr header = file->segments.items[i];

        if (header.p_type != PT_LOAD || !(header.p_flags & PF_X))
            continue;
        if (!facts->text_bytes)
            facts->text_start = header.p_vaddr;
        facts->text_bytes = header.p_vaddr + header.p_memsz - facts->text_start;
    }
    return facts->text_bytes ? NULL : error_new("it has no code");
}

/* No symbol gives the members of an isolate, but some small functions show them. */
static void read_isolate(const struct elf_file *file, const struct wanted_symbol *wanted,
                         struct v8_facts *facts)
{
    uint32_t builtins = read_offset(file, &wanted[ISOLATE_BUILTINS], v8_getter_offset);
    uint32_t size = read_offset(file, &wanted[ISOLATE_BUILTINS_SIZE], v8_getter_offset);
    uint32_t heap = read_offset(file, &wanted[HEAP_CALLER], v8_passed_offset);
    uint32_t collections = read_offset(file, &wanted[MARK_COMPACT], v8_counter_offset);
    const struct wanted_symbol *entry = &wanted[wanted[C_ENTRY].is_found ? C_ENTRY : OLD_C_ENTRY];

    if (builtins > V8_ROOT_BIAS && size == builtins + sizeof(uint64_t))
        facts->isolate_builtins = builtins - V8_ROOT_BIAS;
    if (heap > V8_ROOT_BIAS && collections) {
        facts->isolate_heap = heap - V8_ROOT_BIAS;
        facts->isolate_collections = facts->isolate_heap + collections;
    }
    facts->isolate_exit_fp = read_offset(file, entry, v8_exit_fp_offset);
}

struct error *v8_inspect(const struct elf_file *file, struct runtime_file *out)
{
    struct wanted_symbol wanted[WANTED_COUNT] = {
        [MAJOR] = {.name = "_ZN2v88internal7Version6major_E"},
        [MINOR] = {.name = "_ZN2v88internal7Version6minor_E"},
        [BUILD] = {.name = "_ZN2v88internal7Version6build_E"},
        [BYTECODE_SIZES] = {.name = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"},
        [ISOLATE_BUILTINS] = {.name = "_ZNK2v88internal7Isolate18embedded_blob_codeEv"},
        [ISOLATE_BUILTINS_SIZE] = {.name = "_ZNK2v88internal7Isolate23embedded_blob_code_sizeEv"},
        [HEAP_CALLER] = {.name = "_ZN2v87Isolate36AutomaticallyRestoreInitialHeapLimitEd"},
        [MARK_COMPACT] = {.name = "_ZN2v88internal4Heap11MarkCompactEv"},
        [C_ENTRY] = {.name = "Builtins_CEntry_Return1_ArgvOnStack_NoBuiltinExit"},
        [OLD_C_ENTRY] = {.name =
                             "Builtins_CEntry_Return1_DontSaveFPRegs_ArgvOnStack_NoBuiltinExit"},
    };

    runtime_find_symbols(file, wanted, WANTED_COUNT);
    if (!wanted[MAJOR].is_found)
        return NULL;

    int32_t major = read_number(file, &wanted[MAJOR]);
    int32_t minor = read_number(file, &wanted[MINOR]);
    const struct release *release = NULL;

    out->is_present = true;
    snprintf(out->version, sizeof(out->version), "%d.%d.%d", major, minor,
             read_number(file, &wanted[BUILD]));
    for (size_t i = 0; i < ARRAY_LEN(releases); i++) {
        if (releases[i].major == major && releases[i].minor == minor)
            release = &releases[i];
    }
    if (!release)
        return error_new("only the versions in Node 18 to 26 are known");

    struct v8_facts facts = release->known;

    TRY(read_constants(file, &facts));
    TRY(find_text(file, &facts));
    read_bytecode_sizes(file, &wanted[BYTECODE_SIZES], &facts);
    read_isolate(file, wanted, &facts);
    memcpy(out->facts, &facts, sizeof(facts));
    return NULL;
}
