#include "runtime/php/witness.h"

#include <stdlib.h>
#include <sys/param.h>

#include "runtime/symbols.h"
#include "unwind/cfi_file.h"

#define WITNESS_MAX_BYTES (16 * KIB)
#define HEAD_MAX_BYTES 64

static const struct php_machine *machine_of(const struct elf_file *file)
{
    return file->machine == EM_AARCH64 ? &php_aarch64 : &php_amd64;
}

/* `buffer` has WITNESS_MAX_BYTES. The code is empty where the function is missing. */
static struct php_machine_code read_code(const struct elf_file *file,
                                         const struct wanted_symbol *function, uint8_t *buffer)
{
    size_t len = MIN(function->size, WITNESS_MAX_BYTES);
    bool is_read = runtime_read_file(file, function->address, buffer, len);

    return (struct php_machine_code){{buffer, is_read ? len : 0}, function->address};
}

static bool note_size(void *context, const struct fde *fde)
{
    struct wanted_symbol *part = context;

    if (fde->start == part->address)
        part->size = fde->end - fde->start;
    return true;
}

/* GCC may leave only a function's first test under its name, and jump to the rest, which has no
 * name in a stripped file. Its unwind table tells how long that is. */
static bool testifies(const struct elf_file *file, const struct wanted_symbol *witness,
                      struct php_member member)
{
    AUTO_FREE uint8_t *buffer = xcalloc(WITNESS_MAX_BYTES, 1);
    const struct php_machine *machine = machine_of(file);
    struct php_machine_code code = read_code(file, witness, buffer);

    if (machine->uses(code, member))
        return true;
    if (code.bytes.len > HEAD_MAX_BYTES)
        return false;

    struct php_addresses exits = machine->exits(code);
    AUTO_CFI_FILE struct cfi_file cfi = {0};

    cfi_file_open(file, &cfi);
    for (size_t i = 0; i < exits.count && cfi.section_count; i++) {
        struct wanted_symbol part = {.address = exits.addresses[i]};
        struct cfi_query query = {part.address, part.address + 1, NULL, note_size, &part};

        cfi_search(&cfi.sections[0], &query);
        if (machine->uses(read_code(file, &part, buffer), member))
            return true;
    }
    return false;
}

static struct php_member word_at(uint64_t offset)
{
    return (struct php_member){.offset = offset, .is_word = true};
}

struct error *php_witness_check(const struct elf_file *file, const struct php_layout *layout,
                                uint64_t globals)
{
    const struct {
        const char *witness;
        const char *name;
        struct php_member member;
    } claims[] = {
        {"zend_is_executing", "current_execute_data", {layout->globals_call, true, globals}},
        {"_zend_bailout", "bailout", {layout->globals_bailout, true, globals}},
        {"zend_get_executed_filename_ex", "func", word_at(offsetof(struct php_call, function))},
        {"zend_get_executed_filename_ex", "prev_execute_data",
         word_at(offsetof(struct php_call, caller))},
        {"zend_get_executed_filename_ex", "filename", word_at(layout->function_source)},
        {"zend_get_call_trampoline_func",
         "line_start",
         {.offset = layout->function_source + offsetof(struct php_source, first_line)}},
        {"zend_get_executed_lineno", "lineno", {.offset = PHP_OP_LINE}},
        {"get_active_function_name", "function_name", word_at(offsetof(struct php_function, name))},
        {"get_active_class_name", "scope", word_at(offsetof(struct php_function, scope))},
        {"get_active_class_name", "name", word_at(PHP_CLASS_NAME)},
        {"zend_init_code_execute_data", "opcodes", word_at(layout->function_ops)},
        {"pass_two", "last", {.offset = layout->function_op_count}},
        {"zend_generator_check_placeholder_frame", "This",
         word_at(offsetof(struct php_call, object))},
        {"zend_generator_check_placeholder_frame", "execute_data", word_at(layout->generator_call)},
        {"zend_generator_check_placeholder_frame", "node.parent",
         word_at(layout->generator_parent)},
        {"zend_fiber_switch_context",
         "current_fiber_context",
         {layout->globals_context, true, globals}},
        {"ts_resource_ex", "thread_id", word_at(layout->is_thread_safe ? PHP_RESOURCES_THREAD : 0)},
    };
    struct wanted_symbol witnesses[ARRAY_LEN(claims)];

    for (size_t i = 0; i < ARRAY_LEN(claims); i++)
        witnesses[i].name = claims[i].witness;
    runtime_find_symbols(file, witnesses, ARRAY_LEN(witnesses));
    for (size_t i = 0; i < ARRAY_LEN(claims); i++) {
        /* A member that this version lacks has the offset 0. */
        if (claims[i].member.offset && !testifies(file, &witnesses[i], claims[i].member))
            return error_new("its layout is not that of its API: %s does not have `%s` at %u",
                             claims[i].witness, claims[i].name, (unsigned)claims[i].member.offset);
    }
    return NULL;
}

static struct php_machine_code find_code(const struct elf_file *file, const char *name,
                                         uint8_t *buffer)
{
    struct wanted_symbol function = {.name = name};

    runtime_find_symbols(file, &function, 1);
    return read_code(file, &function, buffer);
}

uint64_t php_witness_request_time(const struct elf_file *file, const struct php_layout *layout,
                                  uint64_t server)
{
    struct wanted_symbol witness = {.name = "sapi_get_request_time"};
    struct php_member time = {layout->server_time + machine_of(file)->stat_bytes, true, server};

    runtime_find_symbols(file, &witness, 1);
    return testifies(file, &witness, time) ? time.offset : 0;
}

bool php_witness_is_hybrid(const struct elf_file *file)
{
    AUTO_FREE uint8_t *buffer = xcalloc(WITNESS_MAX_BYTES, 1);

    return machine_of(file)->returns(find_code(file, "zend_vm_kind", buffer), PHP_VM_KIND_HYBRID);
}

struct php_saved_registers php_witness_saved_registers(const struct elf_file *file)
{
    AUTO_FREE uint8_t *buffer = xcalloc(WITNESS_MAX_BYTES, 1);

    return machine_of(file)->saved_registers(find_code(file, "jump_fcontext", buffer));
}

struct php_globals_use php_witness_globals_use(const struct elf_file *file)
{
    AUTO_FREE uint8_t *buffer = xcalloc(WITNESS_MAX_BYTES, 1);
    struct php_machine_code code = find_code(file, "zend_is_executing", buffer);

    return (struct php_globals_use){machine_of(file)->slots(code),
                                    machine_of(file)->thread_distance(code)};
}
