#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "symbolize/code/stack_check.h"

enum role {
    PREPARES,
    COMPARES,
    LEAVES
};

struct form {
    const char *opcode;
    size_t opcode_len;
    size_t len;
    enum role role;
};

#define FORM(opcode, operand_len, role)                                                            \
    {                                                                                              \
        opcode, sizeof(opcode) - 1, sizeof(opcode) - 1 + (operand_len), role                       \
    }

/* A breakpoint inside an instruction would damage the target, so each one has to be known. */
static const struct form forms[] = {
    FORM("\x49\x3b\x66", 1, COMPARES),     /* cmp guard(%r14), %rsp */
    FORM("\x4d\x3b\x66", 1, COMPARES),     /* cmp guard(%r14), %r12 */
    FORM("\x76", 1, LEAVES),               /* jbe */
    FORM("\x0f\x86", 4, LEAVES),           /* jbe */
    FORM("\x4c\x8d\x64\x24", 1, PREPARES), /* lea -frame(%rsp), %r12 */
    FORM("\x4c\x8d\xa4\x24", 4, PREPARES),
    FORM("\x49\x89\xe4", 0, PREPARES), /* mov %rsp, %r12 */
    FORM("\x49\x81\xec", 4, PREPARES), /* sub $frame, %r12 */
    FORM("\x72", 1, PREPARES),         /* jb */
    FORM("\x0f\x82", 4, PREPARES),
    FORM("\x64\x4c\x8b\x34\x25", 4, PREPARES), /* assembly finds its goroutine in TLS */
    FORM("\x49\xc7\xc6", 4, PREPARES),
    FORM("\x4c\x8b\x35", 4, PREPARES),
    FORM("\x64\x4d\x8b\x36", 0, PREPARES),
    FORM("\x90", 0, PREPARES), /* padding keeps a jump within 32 bytes */
    FORM("\x66\x90", 0, PREPARES),
    FORM("\x0f\x1f\x00", 0, PREPARES),
    FORM("\x0f\x1f\x40", 1, PREPARES),
    FORM("\x0f\x1f\x44", 2, PREPARES),
    FORM("\x66\x0f\x1f\x44", 2, PREPARES),
    FORM("\x0f\x1f\x80", 4, PREPARES),
    FORM("\x0f\x1f\x84", 5, PREPARES),
    FORM("\x66\x0f\x1f\x84", 5, PREPARES),
};

static const struct form *form_at(struct span code, size_t at)
{
    for (const struct form *form = forms; form < forms + ARRAY_LEN(forms); form++) {
        if (form->len <= code.len - at && !memcmp(code.data + at, form->opcode, form->opcode_len))
            return form;
    }
    return NULL;
}

size_t stack_check_bytes(struct span code)
{
    bool has_compared = false;
    size_t at = 0;

    for (const struct form *form; (form = form_at(code, at));) {
        at += form->len;
        if (form->role == LEAVES)
            return has_compared ? at : 0;
        has_compared |= form->role == COMPARES;
    }
    return 0;
}
