/* Any relocation of one of a library's own thread-local variables tells where its block is. The
 * layouts are those of Drepper's "ELF Handling For Thread-Local Storage": x86-64 has the blocks
 * below the thread pointer, and arm64 above it, past two words. */
#include "runtime/thread_block.h"

#include <string.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "base/text.h"
#include "elf/symbol_table.h"
#include "runtime/symbols.h"

#define ARM64_CONTROL_BLOCK_BYTES 16
#define MAX_DISTANCE_BYTES (16 * MIB) /* no heap address is this low */
#define MAX_MODULES 65536
#define MAX_NEEDED_LIBRARIES 1024

static const GElf_Phdr *find_segment(const struct elf_file *file, uint32_t type)
{
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == type)
            return segment;
    }
    return NULL;
}

static bool needs_glibc(const struct elf_file *file)
{
    struct elf_range strings = elf_dynamic_range(file, DT_STRTAB);
    char name[ELF_NAME_MAX_BYTES];
    uint64_t index;

    for (size_t i = 0; i < MAX_NEEDED_LIBRARIES && elf_dynamic_entry(file, DT_NEEDED, i, &index);
         i++) {
        elf_file_string(file, strings, index, name);
        if (!strcmp(name, "libc.so.6") || text_starts_with(name, "ld-linux"))
            return true;
    }
    return false;
}

static enum thread_block_model model_of(uint32_t relocation_type)
{
    switch (relocation_type) {
    case R_X86_64_TPOFF64:
    case R_AARCH64_TLS_TPREL:
        return THREAD_BLOCK_OFFSET;
    case R_X86_64_TLSDESC:
    case R_AARCH64_TLSDESC:
        return THREAD_BLOCK_DESCRIPTOR;
    case R_X86_64_DTPMOD64:
    case R_AARCH64_TLS_DTPMOD:
        return THREAD_BLOCK_MODULE;
    default:
        return THREAD_BLOCK_NONE;
    }
}

static void search_relocations(const struct elf_file *file, uint64_t table_tag, uint64_t size_tag,
                               struct thread_block *best)
{
    uint64_t symbols = elf_dynamic_value(file, DT_SYMTAB);
    struct elf_stream stream = {.file = file,
                                .left = elf_dynamic_range(file, table_tag),
                                .entry_bytes = sizeof(Elf64_Rela)};

    stream.left.size_bytes = MIN(stream.left.size_bytes, elf_dynamic_value(file, size_tag));
    for (struct cursor entry; elf_stream_next(&stream, &entry);) {
        uint64_t slot = cursor_u64(&entry);
        uint64_t info = cursor_u64(&entry);
        uint64_t addend = cursor_u64(&entry);
        enum thread_block_model model = model_of(ELF64_R_TYPE(info));
        Elf64_Sym symbol = {0};

        if (model <= best->model ||
            (ELF64_R_SYM(info) &&
             (!runtime_read_file(file, symbols + ELF64_R_SYM(info) * sizeof(symbol), &symbol,
                                 sizeof(symbol)) ||
              symbol.st_shndx == SHN_UNDEF)))
            continue;
        *best = (struct thread_block){slot, (int64_t)(symbol.st_value + addend), model, false};
    }
}

static int64_t fixed_distance(const struct elf_file *file, const GElf_Phdr *segment)
{
    uint64_t mask = MAX(segment->p_align, 1) - 1;

    if (file->machine == EM_AARCH64)
        return (int64_t)(ARM64_CONTROL_BLOCK_BYTES +
                         ((segment->p_vaddr - ARM64_CONTROL_BLOCK_BYTES) & mask));
    return (int64_t) - (segment->p_memsz + (-(segment->p_vaddr + segment->p_memsz) & mask));
}

bool thread_block_find(const struct elf_file *file, struct thread_block *out)
{
    const GElf_Phdr *segment = find_segment(file, PT_TLS);
    uint64_t debugger_slot; /* only a program has one */

    *out = (struct thread_block){0};
    if (!segment || !file->is_64_bit)
        return false;
    if (!find_segment(file, PT_DYNAMIC) || elf_dynamic_entry(file, DT_DEBUG, 0, &debugger_slot)) {
        *out = (struct thread_block){.offset = fixed_distance(file, segment),
                                     .model = THREAD_BLOCK_FIXED};
        return true;
    }
    search_relocations(file, DT_RELA, DT_RELASZ, out);
    search_relocations(file, DT_JMPREL, DT_PLTRELSZ, out);
    out->is_musl = !needs_glibc(file);
    return out->model != THREAD_BLOCK_NONE;
}

static bool is_distance(uint64_t word)
{
    return word && word + MAX_DISTANCE_BYTES < 2 * MAX_DISTANCE_BYTES;
}

static bool locate_in_module(const struct thread_block *block, uint64_t module, uint64_t offset,
                             struct thread_local *out)
{
    if (block->is_musl)
        *out = (struct thread_local){(int64_t)offset, ARCH_MUSL_DTV_OFFSET, (uint32_t)module * 8};
    else
        *out = (struct thread_local){(int64_t)offset, ARCH_GLIBC_DTV_OFFSET, (uint32_t)module * 16};
    return module && module < MAX_MODULES;
}

bool thread_block_locate(const struct thread_block *block, const struct runtime_target *target,
                         uint64_t offset, struct thread_local *out)
{
    uint64_t slot = target->load_bias + block->slot;
    uint64_t word;

    switch (block->model) {
    case THREAD_BLOCK_FIXED:
        *out = (struct thread_local){.offset = (int64_t)((uint64_t)block->offset + offset)};
        return true;
    case THREAD_BLOCK_MODULE:
        return locate_in_module(block, target_u64(target->memory, slot), offset, out);
    case THREAD_BLOCK_DESCRIPTOR:
        /* Its argument is the distance, or points to a module's number. */
        word = target_u64(target->memory, slot + sizeof(word));
        if (word && !is_distance(word))
            return locate_in_module(block, target_u64(target->memory, word), offset, out);
        break;
    case THREAD_BLOCK_OFFSET:
        word = target_u64(target->memory, slot);
        break;
    default:
        return false;
    }
    *out = (struct thread_local){.offset = (int64_t)(word - (uint64_t)block->offset + offset)};
    return is_distance(word);
}
