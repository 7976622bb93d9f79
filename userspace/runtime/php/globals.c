#include "runtime/php/globals.h"

#include "base/memory.h"
#include "runtime/php/witness.h"

#define RESOURCES_MAX_BYTES MIB

/* _tsrm_ls_cache is hidden, so a stripped file tells of it only in code. In a library it is the one
 * variable of the initial-exec model, but for musl, which has no such model for dlopen. */
static bool find_cache(const struct elf_file *file, const struct php_globals_use *use,
                       struct php_globals *out)
{
    struct wanted_symbol cache = {.name = "_tsrm_ls_cache"};

    if (!thread_block_find(file, &out->block))
        return false;
    runtime_find_symbols(file, &cache, 1);
    out->cache_offset = cache.address;
    if (cache.is_found)
        return true;
    if (out->block.model == THREAD_BLOCK_FIXED) {
        out->cache_offset = (uint64_t)use->thread_distance - (uint64_t)out->block.offset;
        return use->thread_distance && out->cache_offset < RESOURCES_MAX_BYTES;
    }
    out->cache_offset = (uint64_t)out->block.offset;
    for (size_t i = 0; i < use->slots.count; i++) {
        if (use->slots.addresses[i] == out->block.slot)
            return out->block.model == THREAD_BLOCK_OFFSET;
    }
    return false;
}

/* The one word that is loaded beside the thread-local's, and that the dynamic linker fills in. */
static uint64_t find_slot(const struct elf_file *file, const struct php_addresses *slots,
                          const struct wanted_symbol *variable, uint64_t thread_slot)
{
    uint64_t found = 0;
    uint64_t word;

    for (size_t i = 0; i < slots->count; i++) {
        uint64_t address = slots->addresses[i];

        if (address == thread_slot)
            continue;
        if (found || address - variable->address < variable->size)
            return 0;
        found = address;
    }
    return found && runtime_read_file(file, found, &word, sizeof(word)) && !word ? found : 0;
}

static void find_server(const struct elf_file *file, const struct php_layout *layout,
                        struct php_globals *out)
{
    struct wanted_symbol symbols[] = {
        {.name = layout->is_thread_safe ? "sapi_globals_offset" : "sapi_globals"},
        {.name = "sapi_module"},
    };

    runtime_find_symbols(file, symbols, ARRAY_LEN(symbols));

    uint64_t server = symbols[0].address;

    out->server_module = symbols[1].address;
    out->time_offset = php_witness_request_time(file, layout, layout->is_thread_safe ? 0 : server);
    out->server = out->time_offset && out->server_module ? server : 0;
}

struct error *php_globals_find(const struct elf_file *file, const struct wanted_symbol *variable,
                               const struct php_layout *layout, struct php_globals *out)
{
    struct php_globals_use use = php_witness_globals_use(file);

    *out = (struct php_globals){.variable = variable->address};
    if (layout->is_thread_safe && !find_cache(file, &use, out))
        return error_new("it is thread-safe, and its code does not show where a thread's state is");
    out->slot = find_slot(file, &use.slots, variable, out->block.slot);
    find_server(file, layout, out);
    return NULL;
}

/* Where a program has a copy of this variable, the library's stays 0, which costs only time. */
static uint64_t locate_request_time(const struct php_globals *globals,
                                    const struct runtime_target *target, bool is_thread_safe)
{
    uint64_t server = globals->server ? target->load_bias + globals->server : 0;

    if (server && is_thread_safe)
        server = target_u64(target->memory, server);
    return server ? server + globals->time_offset : 0;
}

bool php_globals_locate(const struct php_globals *globals, const struct runtime_target *target,
                        struct php_layout *layout)
{
    layout->globals = globals->slot ? target_u64(target->memory, target->load_bias + globals->slot)
                                    : target->load_bias + globals->variable;
    if (layout->is_thread_safe && layout->globals) {
        layout->globals = target_u64(target->memory, layout->globals);
        if (layout->globals >= RESOURCES_MAX_BYTES ||
            !thread_block_locate(&globals->block, target, globals->cache_offset,
                                 &layout->resources))
            return false;
    }
    layout->request_time = locate_request_time(globals, target, layout->is_thread_safe);
    layout->server_module = target->load_bias + globals->server_module;
    return layout->globals;
}
