/* frameless SHAPE MS [ROUNDS]: after the gate, spends MS in a leaf without call frame information,
 * below main, outer, middle and inner. SHAPE is the kind of leaf, or a library that is deleted once
 * it is loaded; -DLIBRARY builds one. Each call of the leaf loops for ROUNDS. */
#include <alloca.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include "opaque.h"
#include "workload.h"

typedef void leaf_function(long rounds);

#ifdef LIBRARY

FRAME void library_leaf(long rounds)
{
    spin(rounds);
}

FRAME void library_step(long rounds)
{
    library_leaf(rounds);
}

#else

FRAME void inner(leaf_function *leaf, long ms, long rounds)
{
    FOR_CPU_MS(ms) {
        for (long done = 0; done < 200000; done += rounds)
            leaf(rounds);
    }
}

FRAME void middle(leaf_function *leaf, long ms, long rounds)
{
    inner(leaf, ms, rounds);
}

/* With alloca a function keeps a frame pointer, whatever the compiler's flags. */
FRAME void outer(leaf_function *leaf, long ms, long rounds)
{
    __asm__ volatile("" : : "r"(alloca((size_t)ms % 64 + 1)) : "memory");
    middle(leaf, ms, rounds);
}

#define ASSEMBLY(name, body)                                                                       \
    leaf_function name;                                                                            \
    __asm__(".pushsection .text; .globl " #name "; .type " #name ", @function; " #name ": " body   \
            "; ret; .size " #name ", . - " #name "; .globl " #name "_end; " #name "_end:"          \
            ".popsection")

#ifdef __aarch64__
#define LOOP "1: subs x0, x0, 1; b.ne 1b"
#define ENTER "stp x29, x30, [sp, -48]!; mov x29, sp"
#define LEAVE "ldp x29, x30, [sp], 48"
ASSEMBLY(untold_leaf, ".cfi_startproc; sub sp, sp, 32;" LOOP "; add sp, sp, 32; ret; .cfi_endproc");
#else
#define LOOP "1: dec %rdi; jnz 1b"
#define ENTER "push %rbp; mov %rsp, %rbp; sub $40, %rsp"
#define LEAVE "leave"
/* What it calls its return address is another. */
ASSEMBLY(untold_leaf, ".cfi_startproc; lea 1+main(%rip), %rax; push %rax;" LOOP "; pop %rax; ret;"
                      ".cfi_endproc");
#endif
#ifdef TELLS_OPAQUE
/* Its call frame information knows of a copy of the stack pointer that no instruction shows. */
ASSEMBLY(opaque_leaf, ".cfi_startproc; movq %rsp, %xmm0; movq %xmm0, %rsi;"
                      ".cfi_def_cfa_register %rsi;" OPAQUE_CODE(LOOP) "; ret; .cfi_endproc");
#else
ASSEMBLY(opaque_leaf, OPAQUE_CODE(LOOP));
#endif
ASSEMBLY(plain_leaf, LOOP);
ASSEMBLY(framed_leaf, ENTER ";" LOOP ";" LEAVE);

extern const char framed_leaf_end[];

/* As a JIT compiler does it: in anonymous memory, or in shared memory that has an inode. */
static leaf_function *copied(leaf_function *code, const char *end, int fd)
{
    size_t len = (size_t)(end - (const char *)code);

    CHECK(fd < 0 || ftruncate(fd, (off_t)len) == 0);

    char *page =
        mmap(NULL, len, PROT_WRITE, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

    CHECK(page != MAP_FAILED);
    memcpy(page, (const void *)code, len);
    CHECK(mprotect(page, len, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(page, page + len);
    return (leaf_function *)page;
}

static leaf_function *from_deleted_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    CHECK(library && unlink(path) == 0);
    return (leaf_function *)dlsym(library, "library_step");
}

static leaf_function *leaf_of(const char *shape)
{
    if (!strcmp(shape, "plain"))
        return plain_leaf;
    if (!strcmp(shape, "opaque"))
        return opaque_leaf;
    if (!strcmp(shape, "untold"))
        return untold_leaf;
    if (!strcmp(shape, "jit"))
        return copied(framed_leaf, framed_leaf_end, -1);
    if (!strcmp(shape, "jit_shared"))
        return copied(framed_leaf, framed_leaf_end, memfd_create("jit", 0));
    return from_deleted_library(shape);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);

    leaf_function *leaf = leaf_of(argv[1]);

    gate();
    outer(leaf, number(argv[2]), argc > 3 ? number(argv[3]) : 200000);
    return 0;
}

#endif
