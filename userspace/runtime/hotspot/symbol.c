#include "runtime/hotspot/symbol.h"

#include <sys/param.h>

#define SYMBOL_FIRST_READ_BYTES 128

bool symbol_read(const struct vm_view *view, uint64_t address, char out[SYMBOL_MAX_BYTES])
{
    struct vm_object symbol;
    uint64_t body = vm_value(view, VM_SYMBOL_BODY);

    if (!vm_object_read(view, address,
                        MIN(SYMBOL_FIRST_READ_BYTES, ARCH_PAGE_BYTES - address % ARCH_PAGE_BYTES),
                        &symbol) ||
        body > symbol.len)
        return false;

    size_t len = MIN(vm_field(view, &symbol, VM_SYMBOL_LENGTH, 2), SYMBOL_MAX_BYTES - 1);

    if (body + len <= symbol.len)
        memcpy(out, symbol.bytes + body, len);
    else if (!target_read(view->memory, address + body, out, len))
        return false;
    out[len] = '\0';
    /* Modified UTF-8 has no zero bytes. */
    return len && strlen(out) == len;
}

bool symbol_read_constant(const struct vm_view *view, const struct vm_object *pool, uint64_t index,
                          char out[SYMBOL_MAX_BYTES])
{
    return index && index < vm_field(view, pool, VM_POOL_LENGTH, 4) &&
           symbol_read(view, target_u64(view->memory, pool->address + pool->len + 8 * index), out);
}
