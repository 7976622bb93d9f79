/* Finds allocation functions as programs do at run time.
 *
 * With no argument it prints which of an allocator's functions exist, and uses those that do. Built
 * as a library, it frees blocks for `heap_lookups LIBRARY`, which loads it with RTLD_DEEPBIND. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define SITE __attribute__((noinline, used))
#define CHUNK 65536

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): blocks are leaked on purpose. */

__attribute__((weak)) void *mallocx(size_t size, int flags);
__attribute__((weak)) void sdallocx(void *block, size_t size, int flags);

void plugin_release(void *block, void *range);

static void *volatile sink;

SITE void plugin_release(void *block, void *range)
{
    free(block);
    munmap(range, CHUNK);
    sink = malloc(100);
}

SITE static void *for_others(void)
{
    sink = malloc(1000);
    return sink;
}

SITE static void *map_for_others(void)
{
    sink = mmap(NULL, CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return sink;
}

SITE static void by_weak_references(void)
{
    printf("weak: %d %d\n", !!mallocx, !!sdallocx);
    if (mallocx && sdallocx) {
        sink = mallocx(1000, 0);
        sdallocx(for_others(), 1000, 0);
    }
}

int main(int argc, char **argv)
{
    static const char *const names[] = {"mallocx",    "sdallocx", "tc_malloc", "mi_malloc",
                                        "free_sized", "reallocf", "_Znwm"};

    if (argc > 1) {
        void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_DEEPBIND);
        void (*release)(void *, void *) = dlsym(plugin, "plugin_release");
        void (*libc_free)(void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "free");
        void *first = for_others(), *second = for_others();

        release(first, map_for_others());
        libc_free(second);
        return 0;
    }
    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
        printf("%s: %d\n", names[i], !!dlsym(RTLD_DEFAULT, names[i]));
    by_weak_references();
    return 0;
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */
