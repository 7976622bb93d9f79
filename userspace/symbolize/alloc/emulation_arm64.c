#include "symbolize/alloc/emulation.h"

#include "unwind/trace/instruction.h"

/* Returns are emulated too, so no exit needs a branch's condition. */
struct emulation emulation_of(struct span code)
{
    struct instruction instruction = instruction_decode(code, 0);
    bool is_address = (code.data[3] & 0x1f) == 0x10; /* adr, adrp */
    bool is_branch = instruction.flow >= FLOW_BRANCH && instruction.flow <= FLOW_RETURN;

    return (struct emulation){is_address || is_branch, ALLOC_NO_CONDITION};
}
