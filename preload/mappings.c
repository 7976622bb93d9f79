/* The interposed mmap, munmap and mremap.
 *
 * Every anonymous mapping is reported. Sampling them would save little beside the system call, and
 * nothing here could tell whether one that mremap grows is anonymous. */
#include "mappings.h"

#include <sys/mman.h>

#include "blocks.h"
#include "hooks.h"
#include "next.h"

static bool has_mappings;

static word pass(enum entry entry, word a, word b, word c, word d, word e, word f)
{
    blocks_prepare();

    if (entry == ENTRY_mmap64 && !nexts[entry].code.start)
        entry = ENTRY_mmap;

    word result = ((mapping_function *)nexts[entry].code.start)(a, b, c, d, e, f);

    /* As in call_guarded. */
    __asm__ volatile("" : "+r"(result));
    return result;
}

static word in_pages(word size)
{
    return (size + page_mask()) & ~page_mask();
}

static bool may_hold_mappings(word caller)
{
    return LOAD(has_mappings) && !next_is_allocator(caller);
}

/* Go's heap has a profile of its own. With cgo, Go maps it from one call, whose first use is to
 * reserve addresses. Other calls in that module are those of its C code. */
static bool is_go_runtime(word caller, word protection)
{
    static word go_caller;

    if (!extent_has(next_go_module, caller))
        return false;
    if (!LOAD(go_caller) && (int)protection == PROT_NONE)
        STORE(go_caller, caller);
    return !LOAD(go_caller) || LOAD(go_caller) == caller;
}

static inline __attribute__((always_inline)) word map(enum entry entry, word wanted, word size,
                                                      word protection, word flags, word fd,
                                                      word offset, word caller)
{
    word address = pass(entry, wanted, size, protection, flags, fd, offset);

    if (address == (word)MAP_FAILED || is_go_runtime(caller, protection))
        return address;
    if (flags & MAP_FIXED && may_hold_mappings(caller))
        fire(HOOK_UNMAP, address, in_pages(size), 0, 0);
    if (!(flags & MAP_ANONYMOUS) || (int)protection == PROT_NONE || next_is_allocator(caller))
        return address;
    STORE(has_mappings, true);
    return fire(HOOK_MAP, address, in_pages(size), 0, address);
}

word interposed_mmap(word wanted, word size, word protection, word flags, word fd, word offset)
{
    return map(ENTRY_mmap, wanted, size, protection, flags, fd, offset, CALLER);
}

word interposed_mmap64(word wanted, word size, word protection, word flags, word fd, word offset)
{
    return map(ENTRY_mmap64, wanted, size, protection, flags, fd, offset, CALLER);
}

/* The hook comes first, since afterwards another thread may map the same addresses. */
word interposed_munmap(word address, word size)
{
    bool is_valid = !(address & page_mask()) && in_pages(size) && !((address | size) >> 56);

    if (is_valid && may_hold_mappings(CALLER))
        fire(HOOK_UNMAP, address, in_pages(size), 0, 0);
    return pass(ENTRY_munmap, address, size, 0, 0, 0, 0);
}

word interposed_mremap(word old, word old_size, word size, word flags, word wanted)
{
    bool is_told = !(old & page_mask()) && !((old | old_size) >> 56) && may_hold_mappings(CALLER);

    if (is_told)
        fire(HOOK_LIFT, old, in_pages(old_size), 0, 0);

    word address = pass(ENTRY_mremap, old, old_size, size, flags, wanted, 0);

    if (!is_told)
        return address;
    if (address == (word)MAP_FAILED)
        return fire(HOOK_PLACE, old, in_pages(old_size), 0, address);
    if (flags & MREMAP_FIXED)
        fire(HOOK_UNMAP, address, in_pages(size), 0, 0);
    return fire(HOOK_PLACE, address, in_pages(size), 0, address);
}

OTHER_ENTRIES(EXPORT_INTERPOSER)
