/* The rules that tracing gives a library, against those of the call frame information that it has
 * been made to do without. */
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>

#include "arch/arch.h"
#include "checks.h"
#include "unwind/cfi_file.h"
#include "unwind/trace/instruction.h"

#define MAX_REPORTS 10

struct tally {
    size_t described;
    size_t traced;
    size_t wrong;
};

/* A register may be in its slot and in place at once, and a compiler may tell either. A frame may
 * be told from either end. */
static bool agree(const struct unwind_rule *traced, const struct unwind_rule *told)
{
    if (traced->kind == RULE_NONE)
        return unwind_rule_keeps_frame(told);
    /* These are known by their bytes, and tell more than call frame information does. */
    if (traced->kind == RULE_CLONE || traced->kind == RULE_ENTRY || traced->kind == RULE_SIGNAL)
        return true;
    for (unsigned which = SAVED_RETURN_ADDRESS; which < SAVED_REGISTER_COUNT; which++) {
        if (RULE_SAVED_HOW(traced, which) == SAVED_AT_CFA &&
            RULE_SAVED_HOW(told, which) == SAVED_AT_CFA &&
            traced->saved[which] != told->saved[which])
            return false;
    }
    if (traced->kind == RULE_DEREFERENCE)
        return told->base != ARCH_SP_REGISTER;
    if (traced->base == told->base)
        return traced->cfa_offset == told->cfa_offset;
    if (traced->base == ARCH_FP_REGISTER)
        return traced->saved[SAVED_FP] == told->saved[SAVED_FP];
    return told->base != ARCH_SP_REGISTER;
}

/* The length of the instruction at `offset` if it is padding, which never runs; else 0. */
static size_t padding_bytes(const struct elf_file *elf, uint64_t offset)
{
    uint8_t code[INSTRUCTION_MAX_BYTES];
    struct instruction instruction =
        instruction_decode((struct span){code, elf_file_read(elf, offset, code, sizeof(code))}, 0);

    return instruction.flow == FLOW_NOP || instruction.flow == FLOW_TRAP ? instruction.len : 0;
}

static void compare_chunk(struct cfi_file *file, uint32_t chunk, struct tally *tally)
{
    AUTO_FREE struct unwind_table *with = cfi_file_table(file, chunk);
    AUTO_FREE struct unwind_table *without =
        cfi_file_table(&(struct cfi_file){.elf = file->elf}, chunk);

    for (uint32_t offset = 0; offset < CHUNK_BYTES; offset++) {
        const struct unwind_rule *told = unwind_table_find(with, (uint16_t)offset);
        const struct unwind_rule *traced = unwind_table_find(without, (uint16_t)offset);
        uint32_t in_file = chunk << CHUNK_SHIFT | offset;

        if (told->kind != RULE_OFFSET)
            continue;

        struct unwind_rule here = *traced;

        if (here.kind == RULE_PLT && (int)(offset % 16) >= here.cfa_addend)
            here.cfa_offset += 8;

        bool is_traced = traced->kind != RULE_UNKNOWN;
        bool is_wrong = is_traced && !agree(&here, told);
        size_t padding = is_traced && !is_wrong ? 0 : padding_bytes(file->elf, in_file);

        if (padding) {
            offset += (uint32_t)padding - 1;
            continue;
        }
        tally->described++;
        tally->traced += is_traced;
        if (is_wrong && tally->wrong++ < MAX_REPORTS)
            print_message("differs at %#" PRIx32 ": %d, not %d\n", in_file, traced->cfa_offset,
                          told->cfa_offset);
    }
}

static void compare_library(const char *name)
{
    const char *root = getenv("SYSROOT");
    AUTO_FREE char *pattern =
        xasprintf("%s{/usr,}/lib/" ARCH_MULTIARCH "/%s", root ? root : "", name);
    AUTO(globfree) glob_t found = {0};
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_CFI_FILE struct cfi_file file = {0};
    struct tally tally = {0};

    assert_int_equal(glob(pattern, GLOB_BRACE, NULL, &found), 0);

    AUTO_FD int fd = open(found.gl_pathv[0], O_RDONLY);

    assert_ok(elf_file_open(fd, &elf));
    cfi_file_open(&elf, &file);
    for (uint32_t chunk = 0;
         elf_file_holds(&elf, (struct elf_range){(uint64_t)chunk << CHUNK_SHIFT, 1}); chunk++)
        compare_chunk(&file, chunk, &tally);
    print_message("%s: %zu of %zu bytes traced, %zu differ\n", name, tally.traced, tally.described,
                  tally.wrong);
    assert_true(tally.traced > tally.described * 95 / 100);
    assert_int_equal(tally.wrong, 0);
}

TEST(tracing_agrees_with_libcs_call_frame_information)
{
    compare_library("libc.so.6");
}

TEST(tracing_agrees_with_libstdcxxs_call_frame_information)
{
    compare_library("libstdc++.so.6");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tracing_agrees_with_libcs_call_frame_information),
        cmocka_unit_test(tracing_agrees_with_libstdcxxs_call_frame_information),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
