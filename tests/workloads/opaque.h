/* Assembly that hides the stack pointer around `body`, so that only a run can tell the caller. */
#pragma once

#ifdef __aarch64__
#define OPAQUE_CODE(body)                                                                          \
    "mov x1, sp; mvn x2, x1; and x1, x1, -64; mov sp, x1;" body "; mvn x1, x2; mov sp, x1"
#else
#define OPAQUE_CODE(body)                                                                          \
    "mov %rsp, %rax; not %rax; and $-64, %rsp;" body "; not %rax; mov %rax, %rsp"
#endif
