#include "elf/plt.h"

#include "elf/plt_arm64.h"
#include "elf/plt_x86_64.h"
#include "elf/symbol_table.h"

struct plt_machine {
    uint16_t machine;
    uint64_t (*got_slot)(const struct elf_file *file, const GElf_Shdr *plt, uint64_t address);
    bool (*is_ifunc_relocation)(uint32_t type);
};

static const struct plt_machine machines[] = {
    {EM_X86_64, plt_x86_64_got_slot, plt_x86_64_is_ifunc_relocation},
    {EM_AARCH64, plt_arm64_got_slot, plt_arm64_is_ifunc_relocation},
};

static bool is_plt(const struct elf_file *file, const GElf_Shdr *section)
{
    char name[ELF_NAME_MAX_BYTES];

    if (!(section->sh_flags & SHF_EXECINSTR))
        return false;
    elf_file_section_name(file, section, name);
    return !strcmp(name, ".plt") || !strcmp(name, ".plt.sec") || !strcmp(name, ".plt.got") ||
           !strcmp(name, ".iplt");
}

static uint64_t symbol_name_offset(const struct elf_file *file, size_t section, uint64_t number)
{
    struct symbol_table table = symbol_table_in_section(file, section);
    uint64_t skipped = number * sizeof(Elf64_Sym);
    Elf64_Sym symbol = {0};

    if (skipped < table.symbols.size_bytes)
        elf_file_read(file, table.symbols.offset + skipped, &symbol, sizeof(symbol));
    if (!symbol.st_name || symbol.st_name >= table.strings.size_bytes)
        return 0;
    return table.strings.offset + symbol.st_name;
}

static void find_targets(const struct elf_file *file, const struct plt_machine *machine,
                         struct plt_stubs *stubs)
{
    AUTO_VEC struct u64_list slots = {0};

    VEC_FOR_EACH(stub, stubs)
        VEC_PUSH(&slots, stub->got_slot);
    u64_list_sort_unique(&slots);

    AUTO_FREE struct plt_stub *targets = xcalloc(slots.len, sizeof(*targets));
    size_t missing = slots.len;

    /* Backwards, since .rela.plt follows .rela.dyn, which can be huge and is seldom needed. */
    for (size_t section = file->sections.len; section-- > 0 && missing;) {
        const GElf_Shdr *header = &file->sections.items[section];

        if (header->sh_type != SHT_RELA || !(header->sh_flags & SHF_ALLOC))
            continue;

        struct elf_stream stream = {.file = file,
                                    .left = elf_file_section_range(file, section),
                                    .entry_bytes = sizeof(Elf64_Rela)};
        struct cursor entry;

        while (missing && elf_stream_next(&stream, &entry)) {
            uint64_t slot = cursor_u64(&entry);
            uint64_t info = cursor_u64(&entry);
            size_t i = u64_list_lower_bound(&slots, slot);

            if (i == slots.len || slots.items[i] != slot || targets[i].got_slot)
                continue;
            missing--;
            targets[i].got_slot = slot;
            if (machine->is_ifunc_relocation(ELF64_R_TYPE(info)))
                targets[i].resolver = cursor_u64(&entry);
            else
                targets[i].name_offset =
                    symbol_name_offset(file, header->sh_link, ELF64_R_SYM(info));
        }
    }
    VEC_FOR_EACH(stub, stubs) {
        const struct plt_stub *target = &targets[u64_list_lower_bound(&slots, stub->got_slot)];

        stub->name_offset = target->name_offset;
        stub->resolver = target->resolver;
    }
}

static const struct plt_machine *machine_of(const struct elf_file *file)
{
    for (size_t i = 0; i < ARRAY_LEN(machines); i++) {
        if (machines[i].machine == file->machine && file->is_64_bit)
            return &machines[i];
    }
    return NULL;
}

void plt_slot_name(const struct elf_file *file, uint64_t got_slot, char out[ELF_NAME_MAX_BYTES])
{
    struct plt_stub stub = {.got_slot = got_slot};

    out[0] = '\0';
    if (machine_of(file))
        find_targets(file, machine_of(file), &(struct plt_stubs){&stub, .len = 1});
    if (stub.name_offset)
        elf_file_string(file, (struct elf_range){0, file->size_bytes}, stub.name_offset, out);
}

void plt_find_stubs(const struct elf_file *file, const struct u64_list *addresses,
                    struct plt_stubs *out)
{
    const struct plt_machine *machine = machine_of(file);

    if (!machine)
        return;
    VEC_FOR_EACH(section, &file->sections) {
        size_t first = u64_list_lower_bound(addresses, section->sh_addr);
        size_t end = u64_list_lower_bound(addresses, section->sh_addr + section->sh_size);

        if (first >= end || !is_plt(file, section))
            continue;
        for (size_t i = first; i < end && out->len < addresses->len; i++) {
            uint64_t slot = machine->got_slot(file, section, addresses->items[i]);

            if (slot)
                VEC_PUSH(out, (struct plt_stub){.index = i, .got_slot = slot});
        }
    }
    if (out->len)
        find_targets(file, machine, out);
}
