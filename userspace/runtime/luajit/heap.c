#include "runtime/luajit/heap.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void luajit_heap_free(struct luajit_heap *heap)
{
    free(heap->pages);
}

bool luajit_heap_spend(struct luajit_heap *heap, size_t steps)
{
    heap->steps_left -= MIN(steps, heap->steps_left);
    return heap->steps_left;
}

static const uint8_t *page_at(struct luajit_heap *heap, uint64_t start)
{
    size_t slot = start / ARCH_PAGE_BYTES % LUAJIT_CACHED_PAGES;

    if (!luajit_heap_spend(heap, 1) || !start)
        return NULL;
    if (heap->cached[slot] == start)
        return heap->pages[slot];
    if (!luajit_heap_spend(heap, LUAJIT_STEPS_PER_PAGE))
        return NULL;
    if (!heap->pages)
        heap->pages = xreallocarray(NULL, LUAJIT_CACHED_PAGES, sizeof(*heap->pages));

    bool was_read = target_read(heap->memory, start, heap->pages[slot], ARCH_PAGE_BYTES);

    heap->cached[slot] = was_read ? start : 0;
    return was_read ? heap->pages[slot] : NULL;
}

bool luajit_heap_read(struct luajit_heap *heap, uint64_t address, void *out, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        size_t offset = (address + done) % ARCH_PAGE_BYTES;
        const uint8_t *page = page_at(heap, address + done - offset);

        if (!page)
            return false;
        part = MIN(len - done, ARCH_PAGE_BYTES - offset);
        memcpy((uint8_t *)out + done, page + offset, part);
    }
    return true;
}

uint64_t luajit_heap_word(struct luajit_heap *heap, uint64_t address)
{
    uint64_t word;

    return luajit_heap_read(heap, address, &word, sizeof(word)) ? word : 0;
}

bool luajit_heap_object(struct luajit_heap *heap, uint64_t address, enum luajit_type type,
                        void *out, size_t len)
{
    return luajit_may_be_object(address) && luajit_heap_read(heap, address, out, len) &&
           ((const uint8_t *)out)[offsetof(struct luajit_string, type)] == type;
}

bool luajit_heap_string(struct luajit_heap *heap, uint64_t address, char *out, size_t size)
{
    struct luajit_string string;

    if (!luajit_heap_object(heap, address, LUAJIT_STRING, &string, sizeof(string)))
        return false;

    size_t len = MIN(string.len, size - 1);

    out[len] = '\0';
    return luajit_heap_read(heap, address + sizeof(string), out, len);
}

struct runtime_frame luajit_heap_c_frame(struct luajit_heap *heap, uint64_t global,
                                         uint64_t address, const struct luajit_closure *closure)
{
    struct runtime_frame frame = luajit_c_frame(global, address, closure);

    for (uint64_t i = 0; i < luajit_marked_upvalues(closure); i++) {
        uint64_t value = luajit_heap_word(heap, address + sizeof(*closure) + i * LUAJIT_SLOT_BYTES);
        struct luajit_string string;
        bool is_string = luajit_heap_object(heap, luajit_object(value, LUAJIT_STRING),
                                            LUAJIT_STRING, &string, sizeof(string));

        frame.check = luajit_add_upvalue(frame.check, value, is_string ? &string : NULL);
    }
    return frame;
}
