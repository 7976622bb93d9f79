/* The first two hooks are also OpenTelemetry's USDT probes for memory profiling. */
#include "hooks.h"

#ifdef __x86_64__
#define RETURN_RESULT "mov %r9, %rax\n ret\n"
#define ONE_ARGUMENT "8@%rdi"
#define THREE_ARGUMENTS ONE_ARGUMENT " 8@%rsi 8@%rdx"
#define FIVE_ARGUMENTS THREE_ARGUMENTS " 8@%rcx 8@%r8"
#else
#define RETURN_RESULT "mov x0, x5\n ret\n"
#define ONE_ARGUMENT "8@x0"
#define THREE_ARGUMENTS ONE_ARGUMENT " 8@x1 8@x2"
#define FIVE_ARGUMENTS THREE_ARGUMENTS " 8@x3 8@x4"
#endif

#define TEXT_OF(value) #value
#define ALIGN_TO(bytes) ".balign " TEXT_OF(bytes) ", 0\n"

#define HOOK(name, provider, arguments)                                                            \
    ".globl cbpfprof_heap_" name ", hook_" name "\n"                                               \
    ".hidden hook_" name "\n"                                                                      \
    ".type cbpfprof_heap_" name ", %function\n"                                                    \
    "cbpfprof_heap_" name ":\n"                                                                    \
    "hook_" name ":\n"                                                                             \
    ".cfi_startproc\n"                                                                             \
    "nop\n" RETURN_RESULT ".cfi_endproc\n"                                                         \
    ".size cbpfprof_heap_" name ", . - hook_" name "\n"                                            \
    ".pushsection .note.stapsdt, \"\", %note\n"                                                    \
    ".balign 4\n"                                                                                  \
    ".4byte 8, 2f - 1f, 3\n"                                                                       \
    ".asciz \"stapsdt\"\n"                                                                         \
    "1: .8byte hook_" name ", .Lusdt_base, 0\n"                                                    \
    ".asciz \"" provider "\", \"" name "\", \"" arguments "\"\n"                                   \
    "2: .balign 4\n"                                                                               \
    ".popsection\n" ALIGN_TO(HEAP_HOOK_SLOT_BYTES)

word hook_calls;
__attribute__((used)) word hook_bypass_mark;

/* clang-format off */
__asm__(".pushsection .stapsdt.base, \"a\", %progbits\n"
        ".Lusdt_base: .byte 0\n"
        ".popsection\n"
        ".pushsection .text\n"
        ALIGN_TO(HEAP_HOOK_SLOT_BYTES)
        ".ascii \"" HEAP_HOOKS_MARK "\"\n"
        HOOK("alloc", "otel_memory", THREE_ARGUMENTS)
        HOOK("free", "otel_memory", ONE_ARGUMENT)
        HOOK("other", "cbpfprof", FIVE_ARGUMENTS)
        ".8byte hook_bypass_mark - .\n"
        ".popsection");
/* clang-format on */
