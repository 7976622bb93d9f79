#include "modules.h"

#define VERSION_IS_HIDDEN 0x8000
#define MIN_PAGE_BYTES 4096

typedef int iterate_function(int (*)(struct dl_phdr_info *, size_t, void *), void *);

/* A program may have no C library, as Go's position-independent ones do. */
#pragma weak dl_iterate_phdr
extern struct r_debug glibc_debug __asm__("_r_debug") __attribute__((weak));
__attribute__((weak)) word get_auxiliary(word type) __asm__("getauxval");

static void read_dynamic(struct module *module, const ElfW(Dyn) * entry)
{
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates most of these in place, and musl none. */
        word value = entry->d_un.d_ptr;
        const void *table = (const void *)(value < module->base ? value + module->base : value);

        if (entry->d_tag == DT_SYMTAB)
            module->symbols = table;
        else if (entry->d_tag == DT_STRTAB)
            module->names = table;
        else if (entry->d_tag == DT_VERSYM)
            module->versions = table;
        else if (entry->d_tag == DT_GNU_HASH)
            module->gnu_hash = table;
        else if (entry->d_tag == DT_HASH)
            module->sysv_hash = table;
        else if (entry->d_tag == DT_RELA)
            module->data_relocations.items = table;
        else if (entry->d_tag == DT_RELASZ)
            module->data_relocations.bytes = value;
        else if (entry->d_tag == DT_RELACOUNT)
            module->data_relocations.relative_count = value;
        else if (entry->d_tag == DT_JMPREL)
            module->call_relocations.items = table;
        else if (entry->d_tag == DT_PLTRELSZ)
            module->call_relocations.bytes = value;
    }
}

bool module_symbol_is_named(const struct module *module, word index, const char *name)
{
    const char *own = module->names + module->symbols[index].st_name;

    while (*name && *name == *own)
        name++, own++;
    return *name == *own;
}

static bool is_definition(const struct module *module, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = &module->symbols[index];

    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL &&
           module_symbol_is_named(module, index, name);
}

/* A default version is better than one that is kept for old programs. */
static uint32_t better(const struct module *module, uint32_t best, uint32_t index, const char *name)
{
    if (!is_definition(module, index, name))
        return best;
    return best && module->versions && module->versions[index] & VERSION_IS_HIDDEN ? best : index;
}

static uint32_t find_by_gnu_hash(const struct module *module, const char *name)
{
    const uint32_t *header = module->gnu_hash;
    const uint32_t *buckets = header + 4 + header[2] * (sizeof(word) / sizeof(uint32_t));
    const uint32_t *chains = buckets + header[0];
    uint32_t hash = 5381, best = 0;

    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t index = header[0] ? buckets[hash % header[0]] : 0; index; index++) {
        uint32_t link = chains[index - header[1]];

        if ((link | 1) == (hash | 1))
            best = better(module, best, index, name);
        if (link & 1)
            break;
    }
    return best;
}

static uint32_t find_by_sysv_hash(const struct module *module, const char *name)
{
    const uint32_t *header = module->sysv_hash, *buckets = header + 2;
    uint32_t hash = 0, best = 0;

    for (const char *letter = name; *letter; letter++) {
        hash = hash * 16 + (uint8_t)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    for (uint32_t index = header[0] ? buckets[hash % header[0]] : 0; index;
         index = buckets[header[0] + index])
        best = better(module, best, index, name);
    return best;
}

const ElfW(Sym) * module_find_symbol(const struct module *module, const char *name)
{
    uint32_t index = !module->symbols || !module->names ? 0
                     : module->gnu_hash                 ? find_by_gnu_hash(module, name)
                     : module->sysv_hash                ? find_by_sysv_hash(module, name)
                                                        : 0;

    return index ? &module->symbols[index] : 0;
}

struct extent module_find(const struct module *module, const char *name)
{
    const ElfW(Sym) *symbol = module_find_symbol(module, name);

    if (!symbol)
        return (struct extent){0};

    word start = module->base + symbol->st_value;

    if (ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC)
        return (struct extent){start, start + symbol->st_size};
    /* With no hardware capabilities, a resolver on arm64 picks its plainest code. */
    start = ((entry_function *)start)(0, 0, 0, 0);
    return (struct extent){start, start};
}

/* glibc's own, since a sanitizer's interposed one allocates when it is first called. */
static iterate_function *find_iterate(void)
{
    for (struct link_map *map = &glibc_debug ? glibc_debug.r_map : 0; map; map = map->l_next) {
        struct module module = {.base = map->l_addr};

        read_dynamic(&module, map->l_ld);

        word function = module_find(&module, "dl_iterate_phdr").start;

        if (function && module_find(&module, "gnu_get_libc_version").start)
            return (iterate_function *)function;
    }
    return dl_iterate_phdr;
}

struct visitor {
    bool (*visit)(const struct module *module, void *context);
    void *context;
};

static int on_module(struct dl_phdr_info *info, size_t size, void *context)
{
    const struct visitor *visitor = context;
    struct module module = {info->dlpi_name, {UINTPTR_MAX, 0}, .base = info->dlpi_addr};

    (void)size;
    module.segments = info->dlpi_phdr;
    module.segment_count = info->dlpi_phnum;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        word start = module.base + segment->p_vaddr, end = start + segment->p_memsz;

        if (segment->p_type == PT_DYNAMIC)
            read_dynamic(&module, (const ElfW(Dyn) *)start);
        if (segment->p_type == PT_LOAD && start < module.extent.start)
            module.extent.start = start;
        if (segment->p_type == PT_LOAD && end > module.extent.end)
            module.extent.end = end;
    }
    return module.extent.end && visitor->visit(&module, visitor->context);
}

void modules_visit(bool (*visit)(const struct module *module, void *context), void *context)
{
    static iterate_function *iterate;

    if (!LOAD(iterate))
        STORE(iterate, find_iterate());
    if (LOAD(iterate))
        LOAD(iterate)(on_module, &(struct visitor){visit, context});
}

bool module_is_executable(const struct module *module, word address)
{
    for (word i = 0; i < module->segment_count; i++) {
        const ElfW(Phdr) *segment = &module->segments[i];

        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            address - module->base - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

word page_mask(void)
{
    static word mask;

    if (!LOAD(mask)) {
        word size = get_auxiliary ? get_auxiliary(AT_PAGESZ) : 0;

        STORE(mask, (size ? size : MIN_PAGE_BYTES) - 1);
    }
    return LOAD(mask);
}
