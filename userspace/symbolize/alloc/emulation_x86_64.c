#include "symbolize/alloc/emulation.h"

struct emulation emulation_of(struct span code)
{
    uint8_t first = code.data[0], second = code.len > 1 ? code.data[1] : 0;

    if ((first & 0xf0) == 0x70)
        return (struct emulation){true, first & 0xf};
    if (first == 0x0f && (second & 0xf0) == 0x80)
        return (struct emulation){true, second & 0xf};

    bool is_push = (first & 0xf8) == 0x50 || (first == 0x41 && (second & 0xf8) == 0x50);

    return (struct emulation){is_push || first == 0xe9 || first == 0xeb, ALLOC_NO_CONDITION};
}
