/* The decoder of instructions, against Zydis. */
#include <fcntl.h>
#include <glob.h>

#include "checks.h"
#include "elf/elf_file.h"
#include "unwind/trace/instruction.h"

#if __has_include(<Zydis/Zydis.h>)
#include <Zydis/Zydis.h>

/* Those that a walk cares for are among them, in DWARF's order. */
static const ZydisRegister registers[ARCH_REGISTER_COUNT] = {
    ZYDIS_REGISTER_RAX, ZYDIS_REGISTER_RDX, ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_RBX,
    ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_RSP,
    ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9,  ZYDIS_REGISTER_R10, ZYDIS_REGISTER_R11,
    ZYDIS_REGISTER_R12, ZYDIS_REGISTER_R13, ZYDIS_REGISTER_R14, ZYDIS_REGISTER_R15,
};

struct tally {
    size_t compared;
    size_t refused;
    size_t wrong;
};

static bool is_written(const struct instruction *ours, const ZydisDecodedOperand *operand)
{
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
        !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
        return true;

    ZydisRegister whole =
        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

    for (int reg = 0; reg < ARCH_REGISTER_COUNT; reg++) {
        if (registers[reg] == whole)
            return instruction_writes(ours, reg) ||
                   (ours->flow == FLOW_CALL && reg == ARCH_SP_REGISTER);
    }
    return true;
}

/* We may refuse an instruction, or think that it writes more than it does. Returns its length. */
static size_t compare(struct span code, size_t position, struct tally *tally)
{
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecodedInstruction theirs;
    ZydisDecoder decoder;
    struct instruction ours = instruction_decode(code, position);

    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data + position, code.len - position,
                                             &theirs, operands)) ||
        theirs.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED ||
        theirs.meta.isa_ext == ZYDIS_ISA_EXT_KNC || theirs.meta.isa_ext == ZYDIS_ISA_EXT_KNCE ||
        theirs.meta.isa_ext == ZYDIS_ISA_EXT_KNCV)
        return 1;
    tally->compared++;
    tally->refused += ours.flow == FLOW_INVALID;

    bool is_right = ours.len == theirs.length;

    for (size_t i = 0; i < theirs.operand_count; i++)
        is_right &= is_written(&ours, &operands[i]) || ours.flow == FLOW_NOP;
    if (!is_right && ours.flow != FLOW_INVALID && tally->wrong++ < 20) {
        print_message("%s:", ZydisMnemonicGetString(theirs.mnemonic));
        for (size_t i = 0; i < theirs.length; i++)
            print_message(" %02x", code.data[position + i]);
        print_message("\n");
    }
    return theirs.length;
}

TEST(the_c_library_decodes_as_zydis_has_it)
{
    AUTO(globfree) glob_t found = {0};
    AUTO_ELF_FILE struct elf_file elf = {0};
    struct tally tally = {0};

    assert_int_equal(glob("{/usr,}/lib/" ARCH_MULTIARCH "/libc.so.6", GLOB_BRACE, NULL, &found), 0);

    AUTO_FD int fd = open(found.gl_pathv[0], O_RDONLY);

    assert_ok(elf_file_open(fd, &elf));

    const GElf_Shdr *text = elf_file_find_section(&elf, ".text");
    AUTO_FREE uint8_t *bytes = xcalloc(text->sh_size, 1);
    struct span code = {bytes, elf_file_read(&elf, text->sh_offset, bytes, text->sh_size)};

    for (size_t position = 0; position < code.len;)
        position += compare(code, position, &tally);
    assert_true(tally.compared > 100000 && tally.refused < tally.compared / 10000);
    assert_int_equal(tally.wrong, 0);
}

TEST(random_bytes_decode_as_zydis_has_them)
{
    static const char *const leads[] = {"",     "\x48",     "\x0f", "\x66\x0f", "\xf3\x0f",
                                        "\xc5", "\xc4",     "\x62", "\x0f\x38", "\x66\x0f\x3a",
                                        "\x8f", "\xf2\x0f", "\x66", "\xc4\xe2", "\x62\xf1"};
    struct tally tally = {0};
    uint64_t seed = 1;

    for (size_t round = 0; round < 600000; round++) {
        uint64_t words[2] = {random_next(&seed), random_next(&seed)};
        const char *lead = leads[round % ARRAY_LEN(leads)];

        memcpy(words, lead, strlen(lead));
        compare((struct span){(const uint8_t *)words, sizeof(words)}, 0, &tally);
    }
    assert_true(tally.compared > 100000);
    assert_int_equal(tally.wrong, 0);
}

#else

TEST(the_c_library_decodes_as_zydis_has_it)
{
    print_message("Zydis is not installed\n");
    skip();
}

#define random_bytes_decode_as_zydis_has_them the_c_library_decodes_as_zydis_has_it

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_c_library_decodes_as_zydis_has_it),
        cmocka_unit_test(random_bytes_decode_as_zydis_has_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
