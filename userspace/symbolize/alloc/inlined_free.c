#include "symbolize/alloc/inlined_free.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "symbolize/alloc/alloc_names.h"
#include "unwind/trace/instruction.h"

#define MAX_SLOW_PATHS 8
#define MAX_FREES 512
#define STEM_MAX_BYTES 64
#define WINDOW_BYTES (16 * KIB)

void free_symbols_note(struct free_symbols *symbols, const GElf_Sym *symbol, const char *name)
{
    char stem[STEM_MAX_BYTES];

    snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(name, "."), name);
    if (alloc_name_is_slow_free(stem) && !strstr(name, ".cold") &&
        symbols->slow_paths.len < MAX_SLOW_PATHS)
        VEC_PUSH(&symbols->slow_paths, symbol->st_value);
    if ((alloc_name_is_slow_free(stem) || alloc_name_find(stem).entry.call == API_FREE) &&
        symbols->frees.len < MAX_FREES)
        VEC_PUSH(&symbols->frees, *symbol);
}

void free_symbols_release(struct free_symbols *symbols)
{
    VEC_FREE(&symbols->slow_paths);
    VEC_FREE(&symbols->frees);
}

static bool is_foreign_call(const struct free_symbols *symbols,
                            const struct instruction *instruction, uint64_t address)
{
    bool is_to_slow_path = false;

    if (instruction->flow < FLOW_CALL || instruction->flow > FLOW_JUMP ||
        instruction->via != NO_REGISTER)
        return false;
    VEC_FOR_EACH(slow_path, &symbols->slow_paths)
        is_to_slow_path |= *slow_path == address + (uint64_t)(int64_t)instruction->distance;
    if (!is_to_slow_path)
        return false;
    VEC_FOR_EACH(symbol, &symbols->frees) {
        if (address - symbol->st_value < symbol->st_size)
            return false;
    }
    return true;
}

static bool has_foreign_call(const struct free_symbols *symbols, const struct elf_file *file,
                             const GElf_Shdr *section)
{
    uint8_t window[WINDOW_BYTES];

    for (uint64_t done = 0, at; done < section->sh_size; done += at) {
        size_t len = elf_file_read(file, section->sh_offset + done, window,
                                   MIN(sizeof(window), section->sh_size - done));
        size_t whole_len = len == sizeof(window) ? len - INSTRUCTION_MAX_BYTES : len;

        if (!len)
            break;
        for (at = 0; at < whole_len;) {
            struct instruction instruction = instruction_decode((struct span){window, len}, at);

            if (is_foreign_call(symbols, &instruction, section->sh_addr + done + at))
                return true;
            at += instruction.len;
        }
    }
    return false;
}

bool free_is_inlined(const struct free_symbols *symbols, const struct elf_file *file)
{
    VEC_FOR_EACH(section, &file->sections) {
        if (symbols->slow_paths.len && section->sh_flags & SHF_EXECINSTR &&
            has_foreign_call(symbols, file, section))
            return true;
    }
    return false;
}
