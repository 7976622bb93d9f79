#include "elf/plt_x86_64.h"

#define STUB_BYTES 16
#define SHORT_STUB_BYTES 8

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define BND_PREFIX "\xf2"
#define JMP_RIP_RELATIVE "\xff\x25"
#define PUSH_IMM32 "\x68"
#define MOV_IMM32_R11D "\x41\xbb"
#define TWO_BYTE_NOP "\x66\x90"

static bool accept_opcode(struct cursor *code, const char *opcode)
{
    size_t len = strlen(opcode);

    if (cursor_left(code) < len || memcmp(code->data + code->position, opcode, len) != 0)
        return false;
    code->position += len;
    return true;
}

static uint64_t decode_jump(struct cursor *code, uint64_t code_address)
{
    accept_opcode(code, BND_PREFIX);
    if (!accept_opcode(code, JMP_RIP_RELATIVE))
        return 0;

    int64_t displacement = (int32_t)cursor_u32(code);

    return code->failed ? 0 : code_address + code->position + (uint64_t)displacement;
}

/* Beside a .plt.sec, the stubs of .plt only push the number of their relocation. */
static uint64_t slot_of_relocation(const struct elf_file *file, uint32_t number)
{
    char name[ELF_NAME_MAX_BYTES];
    uint64_t skipped = number * sizeof(Elf64_Rela);
    Elf64_Rela relocation = {0};

    VEC_FOR_EACH(section, &file->sections) {
        if (section->sh_type != SHT_RELA || skipped >= section->sh_size)
            continue;
        elf_file_section_name(file, section, name);
        if (!strcmp(name, ".rela.plt"))
            elf_file_read(file, section->sh_offset + skipped, &relocation, sizeof(relocation));
    }
    return relocation.r_offset;
}

static struct cursor read_stub(const struct elf_file *file, const GElf_Shdr *plt, uint64_t start,
                               uint8_t *buffer, size_t len)
{
    return cursor_over(
        (struct span){buffer, elf_file_read(file, plt->sh_offset + start, buffer, len)});
}

/* sh_entsize is often 0, so the code itself has to tell the size of a stub. */
uint64_t plt_x86_64_got_slot(const struct elf_file *file, const GElf_Shdr *plt, uint64_t address)
{
    uint8_t buffer[STUB_BYTES];
    uint64_t start = (address - plt->sh_addr) / SHORT_STUB_BYTES * SHORT_STUB_BYTES;
    struct cursor code = read_stub(file, plt, start, buffer, SHORT_STUB_BYTES);
    uint64_t slot = decode_jump(&code, plt->sh_addr + start);

    if (slot && accept_opcode(&code, TWO_BYTE_NOP))
        return slot;

    start -= start % STUB_BYTES;
    code = read_stub(file, plt, start, buffer, STUB_BYTES);
    accept_opcode(&code, ENDBR64);
    if (accept_opcode(&code, PUSH_IMM32))
        return slot_of_relocation(file, cursor_u32(&code));
    if (accept_opcode(&code, MOV_IMM32_R11D))
        cursor_u32(&code);
    return decode_jump(&code, plt->sh_addr + start);
}

bool plt_x86_64_is_ifunc_relocation(uint32_t type)
{
    return type == R_X86_64_IRELATIVE;
}
