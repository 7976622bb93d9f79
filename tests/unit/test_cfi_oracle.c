/* Our rule against libdw's, at every row of real libraries. Both are
 * evaluated on one made-up machine state, so that the test shares no matching with the parser. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "arch/arch.h"
#include "base/hash.h"
#include "checks.h"
#include "unwind/cfi_file.h"

#define LIBRARIES "/lib/" ARCH_MULTIARCH "/"
#define EXPRESSION_MAX_DEPTH 8

struct tally {
    size_t equal;
    size_t extra_dropped;  /* rbx is saved relative to a register that is not the rule's base */
    size_t fp_unsupported; /* the same for rbp */
    size_t corrected;      /* arm64's lazy binding, whose CFA is two words too low */
    size_t switching;      /* arm64's setcontext and longjmp, whose CFA is a buffer */
    size_t belied; /* assembly that says it pushes nothing, and does; see test_unwind_table.c */
};

struct oracle {
    Dwarf_Frame *frame;
    uint64_t ip;
    uint64_t cfa;
};

static uint64_t in_register(uint64_t number)
{
    return hash_combine(1, number);
}

static uint64_t in_memory(uint64_t address)
{
    return hash_combine(2, address);
}

static uint64_t combine(uint8_t atom, uint64_t a, uint64_t b)
{
    switch (atom) {
    case DW_OP_plus:
        return a + b;
    case DW_OP_mul:
        return a * b;
    case DW_OP_and:
        return a & b;
    case DW_OP_shl:
        return a << b;
    default:
        assert_int_equal(atom, DW_OP_ge);
        return a >= b;
    }
}

static uint64_t evaluate(const struct oracle *oracle, const Dwarf_Op *ops, size_t count)
{
    uint64_t stack[EXPRESSION_MAX_DEPTH + 1] = {0};
    size_t top = 0;

    for (const Dwarf_Op *op = ops; op < ops + count; op++) {
        assert_true(top < EXPRESSION_MAX_DEPTH);
        if (op->atom == DW_OP_call_frame_cfa)
            stack[++top] = oracle->cfa;
        else if (op->atom == DW_OP_regx || op->atom == DW_OP_bregx)
            stack[++top] = in_register(op->number) + (op->atom == DW_OP_bregx ? op->number2 : 0);
        else if (!ARCH_HAS_LINK_REGISTER && op->atom == DW_OP_breg0 + ARCH_RETURN_ADDRESS_COLUMN)
            stack[++top] = oracle->ip + op->number;
        else if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31)
            stack[++top] = in_register(op->atom - DW_OP_breg0) + op->number;
        else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31)
            stack[++top] = op->atom - DW_OP_lit0;
        else if (op->atom == DW_OP_plus_uconst)
            stack[top] += op->number;
        else if (op->atom == DW_OP_deref)
            stack[top] = in_memory(stack[top]);
        else if (op->atom != DW_OP_stack_value && top > 1)
            top--, stack[top] = combine(op->atom, stack[top], stack[top + 1]);
    }
    return stack[top];
}

/* The caller's value of a register. `*is_by_register` tells that an expression gave its place. */
static uint64_t libdw_value(const struct oracle *oracle, int number, bool *is_by_register)
{
    Dwarf_Op memory[3], *ops;
    size_t count;

    /* glibc's assembly for arm64 keeps a few return addresses in another column. */
    if (number == ARCH_RETURN_ADDRESS_COLUMN)
        number = dwarf_frame_info(oracle->frame, NULL, NULL, NULL);
    assert_int_equal(dwarf_frame_register(oracle->frame, number, memory, &ops, &count), 0);
    if (!count && number == ARCH_SP_REGISTER)
        return oracle->cfa;
    if (!count)
        return in_register((uint64_t)number);

    uint8_t last = ops[count - 1].atom;
    uint64_t result = evaluate(oracle, ops, count);

    if (is_by_register)
        *is_by_register = last >= DW_OP_breg0 && last <= DW_OP_breg31;
    return last == DW_OP_stack_value || last == DW_OP_regx ? result : in_memory(result);
}

static uint64_t our_signal_value(int number)
{
    return in_memory(in_register(ARCH_SP_REGISTER) + ARCH_SIGNAL_REGISTERS_OFFSET +
                     (number == ARCH_RETURN_ADDRESS_COLUMN
                          ? ARCH_SIGNAL_IP_OFFSET
                          : arch_signal_register_offset((uint32_t)number)));
}

static uint64_t our_value(const struct unwind_rule *rule, uint64_t ip, int number)
{
    uint64_t base = in_register(rule->base);
    uint64_t cfa = base + (uint64_t)rule->cfa_offset;
    int which = number == ARCH_FP_REGISTER      ? SAVED_FP
                : number == ARCH_EXTRA_REGISTER ? SAVED_EXTRA
                                                : SAVED_RETURN_ADDRESS;

    if (rule->kind == RULE_SIGNAL)
        return our_signal_value(number);
    if (rule->kind == RULE_PLT && (int)(ip % 16) >= rule->cfa_addend)
        cfa += 8;
    if (rule->kind == RULE_DEREFERENCE)
        cfa = in_memory(cfa + (rule->index == RULE_NO_INDEX ? 0 : 8 * in_register(rule->index))) +
              (uint64_t)rule->cfa_addend;
    if (number == ARCH_SP_REGISTER)
        return cfa;
    switch (RULE_SAVED_HOW(rule, which)) {
    case SAVED_AT_CFA:
        return in_memory(cfa + (uint64_t)rule->saved[which]);
    case SAVED_AT_BASE:
        if (which == SAVED_FP && rule->saved_how & RULE_FP_AT_FP)
            base = in_register(ARCH_FP_REGISTER);
        return in_memory(base + (uint64_t)rule->saved[which]);
    case SAVED_IN_REGISTER:
        return in_register((uint64_t)rule->saved[which]);
    default:
        return in_register((uint64_t)number);
    }
}

static void compare(struct oracle oracle, const struct unwind_rule *rule, struct tally *tally)
{
    static const int numbers[] = {ARCH_SP_REGISTER, ARCH_RETURN_ADDRESS_COLUMN, ARCH_FP_REGISTER};
    bool is_by_register = false;
    Dwarf_Op *ops;
    size_t count;

    assert_int_equal(dwarf_frame_cfa(oracle.frame, &ops, &count), 0);
    oracle.cfa = evaluate(&oracle, ops, count);
    if (ARCH_HAS_LINK_REGISTER && rule->kind == RULE_OFFSET &&
        our_value(rule, oracle.ip, ARCH_SP_REGISTER) == oracle.cfa + 16) {
        tally->corrected++;
        return;
    }

    if (ARCH_HAS_LINK_REGISTER && rule->kind == RULE_UNSUPPORTED && oracle.cfa == in_register(0)) {
        tally->switching++;
        return;
    }

    bool has_no_caller = libdw_value(&oracle, ARCH_RETURN_ADDRESS_COLUMN, NULL) ==
                         in_register(ARCH_RETURN_ADDRESS_COLUMN);

    if (rule->kind == RULE_ENTRY && has_no_caller) {
        tally->equal++;
        return;
    }
    if (oracle.cfa == in_register(ARCH_SP_REGISTER) + ARCH_CALL_PUSHES_BYTES &&
        (rule->kind == RULE_UNKNOWN || rule->kind == RULE_ENTRY ||
         (rule->kind == RULE_OFFSET &&
          our_value(rule, oracle.ip, ARCH_SP_REGISTER) != oracle.cfa))) {
        tally->belied++;
        return;
    }
    assert_int_not_equal(rule->kind, RULE_ENTRY);
    libdw_value(&oracle, ARCH_FP_REGISTER, &is_by_register);
    if (is_by_register && (rule->kind == RULE_UNSUPPORTED ||
                           (rule->kind == RULE_OFFSET && !RULE_SAVED_HOW(rule, SAVED_FP)))) {
        tally->fp_unsupported++;
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (our_value(rule, oracle.ip, numbers[i]) != libdw_value(&oracle, numbers[i], NULL))
            fail_msg("register %d at %#" PRIx64 ", kind %d", numbers[i], oracle.ip, rule->kind);
    }
    if (our_value(rule, oracle.ip, ARCH_EXTRA_REGISTER) ==
        libdw_value(&oracle, ARCH_EXTRA_REGISTER, NULL)) {
        tally->equal++;
        return;
    }
    assert_int_equal(RULE_SAVED_HOW(rule, SAVED_EXTRA), SAVED_UNCHANGED);
    tally->extra_dropped++;
}

/* Steps through libdw's rows and ours together, so that a boundary in either is checked. */
static void compare_chunk(Dwarf_CFI *cfi, struct cfi_file *file, const GElf_Phdr *segment,
                          uint32_t chunk, struct tally *tally)
{
    AUTO_FREE struct unwind_table *table = cfi_file_table(file, chunk);
    const struct unwind_row *rows = unwind_table_rows(table);
    uint64_t bias = ((uint64_t)chunk << CHUNK_SHIFT) + segment->p_vaddr - segment->p_offset;

    for (uint32_t i = 0; i < table->row_count; i++) {
        const struct unwind_rule *rule = &table->rules[rows[i].rule];
        uint64_t ip = MAX(bias + rows[i].offset, segment->p_vaddr);
        uint64_t end = bias + (i + 1 < table->row_count ? rows[i + 1].offset : CHUNK_BYTES);

        assert_int_not_equal(rule->kind, RULE_CORRUPT);
        for (end = MIN(end, segment->p_vaddr + segment->p_filesz); ip < end;) {
            AUTO_FREE Dwarf_Frame *frame = NULL;
            Dwarf_Addr row_end;

            if (dwarf_cfi_addrframe(cfi, ip, &frame)) {
                ip += rule->kind == RULE_UNKNOWN && end - ip > KIB ? KIB : 1;
                continue;
            }
            dwarf_frame_info(frame, NULL, &row_end, NULL);
            row_end = rule->kind == RULE_PLT ? ip + 1 : MIN(row_end, end);
            assert_true(row_end > ip);
            compare((struct oracle){frame, ip, 0}, rule, tally);
            ip = row_end;
        }
    }
}

static void compare_library(const char *pattern, size_t min_rows)
{
    AUTO(globfree) glob_t found = {0};
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_CFI_FILE struct cfi_file file = {0};
    struct tally tally = {0};

    const char *root = getenv("SYSROOT");
    AUTO_FREE char *anywhere = xasprintf("%s{/usr,}%s", root ? root : "", pattern);

    if (glob(anywhere, GLOB_BRACE, NULL, &found)) {
        print_message("%s is not installed\n", pattern);
        skip();
    }

    AUTO_FD int fd = open(found.gl_pathv[0], O_RDONLY);

    assert_ok(elf_file_open(fd, &elf));
    cfi_file_open(&elf, &file);

    Dwarf_CFI *cfi = dwarf_getcfi_elf(elf.elf);

    VEC_FOR_EACH(segment, &elf.segments) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        for (uint64_t chunk = segment->p_offset >> CHUNK_SHIFT;
             chunk << CHUNK_SHIFT < segment->p_offset + segment->p_filesz; chunk++)
            compare_chunk(cfi, &file, segment, (uint32_t)chunk, &tally);
    }
    dwarf_cfi_end(cfi);
    print_message("%s: %zu rows equal, %zu lose the extra register, %zu the frame pointer\n",
                  found.gl_pathv[0], tally.equal, tally.extra_dropped, tally.fp_unsupported);
    print_message("%zu rows are belied by their code\n", tally.belied);
    assert_true(tally.equal > min_rows);
    assert_in_range(tally.switching, 0, 10);
    assert_in_range(tally.belied, 0, strstr(pattern, "libc") ? 30 : 0);
    assert_in_range(tally.corrected, 0, strstr(pattern, "ld-linux") ? 50 : 0);
    assert_true(tally.extra_dropped + tally.fp_unsupported < tally.equal / 1000);
}

TEST(libc_agrees_with_libdw)
{
    compare_library(LIBRARIES "libc.so.6", 10000);
}

TEST(the_dynamic_linker_agrees_with_libdw)
{
    compare_library(LIBRARIES "ld-linux-*", 1000);
}

TEST(libstdcxx_agrees_with_libdw)
{
    compare_library(LIBRARIES "libstdc++.so.6", 10000);
}

TEST(libcrypto_agrees_with_libdw)
{
    compare_library(LIBRARIES "libcrypto.so.*", 10000);
}

TEST(libllvm_agrees_with_libdw)
{
    compare_library(LIBRARIES "libLLVM*.so*", 500000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libc_agrees_with_libdw),
        cmocka_unit_test(the_dynamic_linker_agrees_with_libdw),
        cmocka_unit_test(libstdcxx_agrees_with_libdw),
        cmocka_unit_test(libcrypto_agrees_with_libdw),
        cmocka_unit_test(libllvm_agrees_with_libdw),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
