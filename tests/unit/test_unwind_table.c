/* Tables of files that real compilers and linkers made, and of the same files damaged. */
#include "arch/arch.h"
#include "naming.h"
#include "symbolize/table_reader.h"
#include "unwind/cfi_file.h"

static const char program[] = "int puts(const char *);\n"
                              "int work(int n) { return puts(\"a\") + n; }\n"
                              "void endless(void) { for (;;); }\n"
                              "int main(int n) { return work(n) + 1; }\n";

#define ASSEMBLE "gcc -x assembler -shared -nostdlib"
#define COMPILE "gcc -x c -w -O1 -fno-inline"

static void shell(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c,bugprone-command-processor) */
}

static void build(const char *compiler, const char *source)
{
    AUTO_FREE char *command =
        xasprintf("%s -o a - <<'END' && objdump -dF a >listing\n%s\nEND", compiler, source);

    shell(command);
}

static uint64_t offset_of(const char *label)
{
    AUTO_FREE char *marker = xasprintf("<%s> (File Offset: ", label);
    AUTO_BYTES struct bytes listing = {0};

    assert_ok(file_read("listing", 64 * MIB, &listing));

    const char *found = strstr((const char *)listing.items, marker);

    if (!found)
        fail_msg("no %s", label);
    return found ? strtoull(found + strlen(marker), NULL, 16) : 0;
}

static struct unwind_table *table_of(int fd, uint64_t offset)
{
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_CFI_FILE struct cfi_file file = {0};

    assert_ok(elf_file_open(fd, &elf));
    cfi_file_open(&elf, &file);
    return cfi_file_table(&file, (uint32_t)(offset >> CHUNK_SHIFT));
}

static struct unwind_rule rule_at(const char *label, int distance)
{
    uint64_t offset = offset_of(label) + (uint64_t)distance;
    AUTO_FD int fd = open("a", O_RDONLY);
    AUTO_FREE struct unwind_table *table = table_of(fd, offset);

    return *unwind_table_find(table, (uint16_t)offset);
}

#define assert_kind(label, distance, expected)                                                     \
    assert_int_equal(rule_at(label, distance).kind, expected)

#define assert_cfa(label, distance, expected_kind, bytes)                                          \
    do {                                                                                           \
        struct unwind_rule rule_ = rule_at(label, distance);                                       \
        assert_int_equal(rule_.kind, expected_kind);                                               \
        assert_int_equal(rule_.base, ARCH_SP_REGISTER);                                            \
        assert_int_equal(rule_.cfa_offset, bytes);                                                 \
    } while (0)

static void assert_start_up_code_is_covered(void)
{
    assert_cfa("work", 0, RULE_OFFSET, 8);
    assert_cfa("work", 1, RULE_OFFSET, 16);
    assert_cfa("_init", 0, RULE_OFFSET, 8);
    assert_cfa("_init", 11, RULE_OFFSET, 16);
    assert_cfa("_fini", 0, RULE_OFFSET, 8);
    assert_cfa("frame_dummy", 0, RULE_OFFSET, 8);
    assert_cfa("register_tm_clones", 0, RULE_OFFSET, 8);
    assert_cfa("__do_global_dtors_aux", 0, RULE_OFFSET, 8);
    assert_cfa("__do_global_dtors_aux", 14, RULE_OFFSET, 16);
    assert_int_equal(rule_at("__do_global_dtors_aux", 14).saved[SAVED_FP], -16);
    assert_kind("_start", 8, RULE_ENTRY);
}

TEST(every_linker_s_start_up_code_has_rules)
{
    static const char *const compilers[] = {COMPILE, COMPILE " -no-pie", COMPILE " -fuse-ld=gold",
                                            COMPILE " -Wl,--no-eh-frame-hdr",
                                            COMPILE " -fuse-ld=lld"};

    for (size_t i = 0; i < ARRAY_LEN(compilers); i++) {
        build(compilers[i], program);
        assert_start_up_code_is_covered();
        assert_cfa("puts@plt", 0, RULE_PLT, 8);
        assert_int_equal(rule_at("puts@plt", 0).cfa_addend, 11);
    }
    shell("dd if=/dev/zero of=a bs=1 seek=40 count=8 conv=notrunc status=none && "
          "dd if=/dev/zero of=a bs=1 seek=60 count=4 conv=notrunc status=none");
    assert_start_up_code_is_covered();
}

TEST(a_static_program_has_rules_for_glibc_s_special_code)
{
    build(COMPILE " -static -Wl,-u,clone,-u,sigaction,-u,makecontext", program);
    assert_start_up_code_is_covered();
    assert_cfa(".plt", 0, RULE_OFFSET, 8);
    for (int distance = -1; distance <= 9; distance += 5)
        assert_kind("__restore_rt", distance, RULE_SIGNAL);
    assert_kind("__start_context", -1, RULE_ENTRY);

    AUTO_FD int fd = open("a", O_RDONLY);
    uint64_t offset = offset_of("__clone");
    uint8_t code[256];

    assert_int_equal(pread(fd, code, sizeof(code), (off_t)offset), sizeof(code));

    int syscall_at = (int)((uint8_t *)memmem(code, sizeof(code), "\x0f\x05", 2) - code);

    assert_cfa("__clone", syscall_at, RULE_OFFSET, 8);
    assert_cfa("__clone", syscall_at + 2, RULE_CLONE, 8);
    assert_kind("__clone", syscall_at + 10, RULE_ENTRY);
}

TEST(debug_frame_fills_what_eh_frame_leaves)
{
    static const char *const commands[] = {"true", "objcopy --compress-debug-sections=zlib a",
                                           "objcopy --compress-debug-sections=zstd a"};
    AUTO_FREE char *source = xasprintf("%s#define F(n) int f##n(void) { return puts(\"a\") + n; }\n"
                                       "F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9)",
                                       program);

    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        build(COMPILE " -g -fno-asynchronous-unwind-tables", source);
        shell(commands[i]);
        shell(i ? "readelf -tW a | grep -A3 debug_frame | grep -q COMPRESSED" : "true");
        assert_start_up_code_is_covered();
    }
    shell("objcopy --add-section .go.buildinfo=listing a");
    assert_kind("endless", 0, RULE_UNKNOWN);
    shell("objcopy --remove-section .go.buildinfo a");
    assert_kind("endless", 0, RULE_OFFSET);
    shell("strip a");
    assert_kind("endless", 0, RULE_UNKNOWN);
}

TEST(only_proven_code_gets_a_rule)
{
    build(ASSEMBLE " -Wl,-e,start", ".globl start; start: mov %rsp,%rdi; call *%rax; jmp *%r12\n"
                                    "level: push %rbp; call *%rax; pop %rbp; ret\n"
                                    "uneven: push %rax; ret\n"
                                    "a: .cfi_startproc; ret; .cfi_endproc\n"
                                    "switches: mov %rdi,%rsp; ret; nop\n"
                                    "restorer: mov $15,%eax; syscall; hlt; hlt\n"
                                    "b: .cfi_startproc; ret; .cfi_endproc\n"
                                    "endless: jmp endless");
    assert_kind("start", 5, RULE_ENTRY);
    assert_cfa("level", 2, RULE_OFFSET, 16);
    assert_cfa("level", 4, RULE_OFFSET, 8);
    assert_kind("uneven", 0, RULE_UNKNOWN);
    assert_kind("switches", 0, RULE_UNKNOWN);
    assert_kind("restorer", -1, RULE_SIGNAL);
    assert_kind("restorer", 7, RULE_SIGNAL);
    assert_kind("restorer", 8, RULE_UNKNOWN);
    assert_kind("endless", 0, RULE_UNKNOWN);
}

/* Each of these follows a function with an FDE, so that a gap begins there. */
static void assemble_without_cfi(const char *code)
{
    AUTO_FREE char *source = xasprintf("known: .cfi_startproc; ret; .cfi_endproc; f: %s", code);

    build(ASSEMBLE, source);
}

TEST(a_frame_record_is_used_only_while_it_is_the_function_s_own)
{
    assemble_without_cfi("push %rbp; pushed: mov %rsp,%rbp; framed: and $-64,%rsp; call *%rax\n"
                         "leave; left: ret");
    assert_cfa("f", 0, RULE_OFFSET, 8);
    assert_cfa("pushed", 0, RULE_OFFSET, 16);
    assert_int_equal(rule_at("framed", 5).base, ARCH_FP_REGISTER);
    assert_cfa("left", 0, RULE_OFFSET, 8);

    assemble_without_cfi("push %r12; push %rbp; mov %rsp,%rbp; framed: pop %rbp; pop %r12; ret");
    assert_int_equal(rule_at("framed", 0).base, ARCH_FP_REGISTER);
    assert_int_equal(rule_at("framed", 0).cfa_offset, 24);

    assemble_without_cfi("push %rbp; mov %rsp,%rbp; vmovq %xmm0,%rbp; spoilt: pop %rbp; ret");
    assert_cfa("spoilt", 0, RULE_OFFSET, 16);
}

#define assert_base(label, expected_kind, expected_base, bytes)                                    \
    do {                                                                                           \
        struct unwind_rule rule_ = rule_at(label, 0);                                              \
        assert_int_equal(rule_.kind, expected_kind);                                               \
        assert_int_equal(rule_.base, expected_base);                                               \
        assert_int_equal(rule_.cfa_offset, bytes);                                                 \
    } while (0)

TEST(a_copy_of_the_stack_pointer_is_followed_through_a_realignment)
{
    assemble_without_cfi(
        "push %rbx; mov %rsp,%r11; and $-32,%rsp; sub $64,%rsp\n"
        "aligned: vpaddd %zmm17,%zmm2,%zmm3; call sub; mov %r11,%rsp; pop %rbx; ret\n"
        "sub: xor %ebp,%ebp; spoilt: ret");
    assert_base("aligned", RULE_OFFSET, 11, 16);
    assert_int_equal(rule_at("aligned", 0).saved[SAVED_EXTRA], -16);
    assert_int_equal(rule_at("spoilt", 0).saved[SAVED_FP], RULE_LOST_REGISTER);

    assemble_without_cfi("mov %rsp,%rax; and $-32,%rsp; sub $96,%rsp; mov %rax,64(%rsp)\n"
                         "1: mul %rcx; stored: jnz 1b; mov 64(%rsp),%rsp; level: ret");
    assert_base("stored", RULE_DEREFERENCE, ARCH_SP_REGISTER, 64);
    assert_int_equal(rule_at("stored", 0).cfa_addend, 8);
    assert_cfa("level", 0, RULE_OFFSET, 8);

    assemble_without_cfi("mov %rsp,%rax; and $-32,%rsp; mul %rcx; lost: mov %rax,%rsp; ret");
    assert_kind("lost", 0, RULE_UNKNOWN);
}

TEST(a_loop_that_probes_a_large_frame_has_the_rule_of_its_limit)
{
    assemble_without_cfi("lea -0x10000(%rsp),%r11\n"
                         "loop: sub $4096,%rsp; orq $0,(%rsp); cmp %r11,%rsp; jne loop\n"
                         "deep: add $0x10000,%rsp; ret");
    assert_base("loop", RULE_OFFSET, 11, 0x10008);
    assert_cfa("deep", 0, RULE_OFFSET, 0x10008);
}

TEST(paths_that_disagree_give_no_rule)
{
    assemble_without_cfi("test %edi,%edi; jz joined; push %rax; joined: nop; ret");
    assert_kind("f", 0, RULE_UNKNOWN);
}

TEST(a_jump_table_proves_its_jump_and_lends_its_frame_to_the_cases)
{
    assemble_without_cfi(
        "lea table(%rip),%rdx; movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax\n"
        "1: inc %eax; ret; 2: dec %eax; ret\n"
        "g: push %rbx; sub $32,%rsp; jmp *%rsi\n"
        "case: add $32,%rsp; pop %rbx; ret\n"
        "other: inc %eax; jmp case\n"
        ".section .rodata; table: .long 1b-table, 2b-table");
    assert_cfa("f", 0, RULE_OFFSET, 8);
    assert_cfa("g", 1, RULE_OFFSET, 16);
    assert_cfa("other", 0, RULE_OFFSET, 48);
}

TEST(a_function_that_never_returns_is_known_by_its_prologue)
{
    assemble_without_cfi("push %rbx; call *%rax; between: mov %eax,%edi; call exit@plt\n"
                         "stranger: mov %rbx,%rdi; call *%rax; ud2");
    assert_cfa("between", 0, RULE_OFFSET, 16);
    assert_kind("stranger", 0, RULE_UNKNOWN);
}

TEST(a_block_of_a_deep_function_is_not_taken_for_an_entry)
{
    static const char *const blocks[] = {
        "inc %rbx; jmp *pointer(%rip); .data; pointer: .quad 0",
        "push %rax; mul %rcx; pop %rax; jmp *(%r12,%rbx,8)",
        "mov %ebx,%edi; call *8(%rbx); next: inc %eax; ret",
    };

    for (size_t i = 0; i < ARRAY_LEN(blocks); i++) {
        assemble_without_cfi(blocks[i]);
        assert_kind("f", 0, RULE_UNKNOWN);
    }
}

TEST(no_rule_rests_on_a_value_that_depends_on_the_path)
{
    assemble_without_cfi("push %rbx; mov %rsp,%rbx; lea 16(%rsp),%rdi; 1: add $8,%rdi; dec %ecx\n"
                         "jnz 1b; and $-32,%rsp; aligned: mov %rbx,%rsp; pop %rbx; ret");
    assert_base("aligned", RULE_OFFSET, ARCH_EXTRA_REGISTER, 16);

    assemble_without_cfi("push %rbx; mov %rsp,%rbx; mov $64,%eax; jz 1f; mov $128,%eax\n"
                         "1: sub %rax,%rsp; deep: mov %rbx,%rsp; pop %rbx; ret");
    assert_base("deep", RULE_OFFSET, ARCH_EXTRA_REGISTER, 16);
}

TEST(the_interpreter_of_javascriptcore_keeps_a_frame)
{
    assemble_without_cfi(".rept 3; inc %r8; movzbl (%r13,%r8),%eax; lea f(%rip),%rsi\n"
                         "jmp *(%rsi,%rax,8); .endr; after: jmp *%rax");
    assert_kind("after", -20, RULE_NONE);
    assert_kind("after", 0, RULE_UNKNOWN);
}

TEST(a_function_that_is_longer_than_a_chunk_has_rules_throughout)
{
    assemble_without_cfi("push %rbx; sub $16,%rsp; .rept 50000; inc %rax; .endr\n"
                         "middle: .rept 10000; inc %rax; .endr; add $16,%rsp; pop %rbx; ret");
    assert_cfa("middle", 0, RULE_OFFSET, 32);
    assert_int_equal(rule_at("middle", 0).saved[SAVED_EXTRA], -16);
}

TEST(a_wrong_index_costs_no_rule)
{
    /* The pointer to .eh_frame, the count, and the addresses and pointers of the rows. */
    static const struct {
        size_t at;
        int32_t change;
    } faults[] = {{4, 8}, {8, -1}, {12, 4096}, {20, 1}, {24, 4}, {32, -24}};

    for (size_t i = 0; i < ARRAY_LEN(faults); i++) {
        AUTO_ELF_FILE struct elf_file elf = {0};
        int32_t field;

        build(ASSEMBLE " -Wl,--eh-frame-hdr",
              ".irp name, a, b, c; \\name: .cfi_startproc; .cfi_def_cfa_offset 40; cpuid\n"
              ".cfi_endproc; .endr");

        AUTO_FD int fd = open("a", O_RDWR);

        assert_ok(elf_file_open(fd, &elf));

        off_t at = (off_t)(elf_file_find_section(&elf, ".eh_frame_hdr")->sh_offset + faults[i].at);

        assert_int_equal(pread(fd, &field, sizeof(field), at), sizeof(field));
        field += faults[i].change;
        assert_int_equal(pwrite(fd, &field, sizeof(field), at), sizeof(field));
        assert_cfa("a", 0, RULE_OFFSET, 40);
        assert_cfa("b", 0, RULE_OFFSET, 40);
        assert_cfa("c", 1, RULE_OFFSET, 40);
    }
}

TEST(a_call_that_never_returns_lends_no_frame_to_the_next_function)
{
    assemble_without_cfi("push %rbp; mov %rsp,%rbp; call *%rax\n"
                         "leaf: dec %rdi; jnz leaf; ret\n"
                         "push %rbp; mov %rsp,%rbp; call *%rax\n"
                         "thunk: jmp *%rax");
    assert_int_equal(rule_at("leaf", -1).base, ARCH_FP_REGISTER);
    assert_cfa("leaf", 0, RULE_OFFSET, 8);
    assert_kind("thunk", 0, RULE_UNKNOWN);
}

TEST(an_fde_that_leaves_out_what_its_code_pushes_is_not_believed)
{
    assemble_without_cfi(".cfi_startproc; sub $40,%rsp; deep: add $40,%rsp; ret; .cfi_endproc\n"
                         "g: .cfi_startproc; push %rax; mov %rdi,%rsp; odd: ret; .cfi_endproc");
    assert_cfa("deep", 0, RULE_OFFSET, 48);
    assert_kind("odd", 0, RULE_UNKNOWN);
}

TEST(a_bad_fde_costs_only_its_own_range)
{
    static const struct {
        const char *directives;
        enum rule_kind kind;
    } cases[] = {
        {".cfi_escape 0x0b", RULE_CORRUPT}, /* restores a state that was not remembered */
        {".rept 33; .cfi_escape 0x0a; .endr", RULE_CORRUPT},
        {".cfi_escape 0x0f, 2, 0x77, 8", RULE_OFFSET},
        {".cfi_escape 0x0f, 3, 0x77, 8, 0x1f", RULE_UNSUPPORTED},
        {".cfi_escape 0x0f, 3, 0x76, 0x78, 0x06, 0x10, 6, 2, 0x76, 0", RULE_DEREFERENCE},
        {".cfi_def_cfa %r10,0; .cfi_escape 0x10, 6, 2, 0x7c, 0", RULE_UNSUPPORTED},
        {".cfi_escape 0x10, 6, 2, 0x76, 0", RULE_OFFSET},
        {".cfi_def_cfa_offset 0x100000000", RULE_UNSUPPORTED},
        {".cfi_same_value %rip", RULE_UNSUPPORTED},
        {".cfi_undefined %rbp", RULE_UNSUPPORTED},
        {".cfi_undefined %rbx", RULE_OFFSET},
        {".cfi_undefined %rip", RULE_ENTRY},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *source = xasprintf("a: .cfi_startproc; cpuid; .cfi_endproc\n"
                                           "b: .cfi_startproc; %s; cpuid; .cfi_endproc\n"
                                           "c: .cfi_startproc; cpuid; .cfi_endproc",
                                           cases[i].directives);

        build(ASSEMBLE, source);
        assert_cfa("a", 1, RULE_OFFSET, 8);
        assert_kind("b", 0, cases[i].kind);
        assert_cfa("c", 0, RULE_OFFSET, 8);
    }
}

TEST(wide_entries_and_rare_opcodes_are_read)
{
    build(ASSEMBLE,
          "f: .rept 8; cpuid; .endr\n"
          ".section .debug_frame\n"
          ".long -1; .quad 2f-1f; 1: .quad -1; .byte 4, 0, 8, 0, 2, 0x78, 16\n"
          ".byte 0x12, 7, 0x7f, 0x11, 16, 1; 2:\n" /* def_cfa_sf, offset_extended_sf */
          ".long -1; .quad 2f-1f; 1: .quad 0, f, 16\n"
          ".byte 4; .long 1; .byte 0x13, 0x7c, 0x05, 6, 2, 0x2e, 0\n" /* loc4, offset_sf */
          ".byte 1; .quad f+8; .byte 0x06, 6, 0x2f, 3, 1; 2:");       /* set_loc, restore */
    assert_cfa("f", 1, RULE_OFFSET, 8);
    assert_cfa("f", 2, RULE_OFFSET, 32);
    assert_int_equal(rule_at("f", 7).saved[SAVED_FP], -16);
    assert_int_equal(rule_at("f", 8).saved[SAVED_FP], 0);
    assert_int_equal(rule_at("f", 8).saved[SAVED_EXTRA], 8);
}

static struct unwind_table *copy_by_decoding(const struct unwind_table *table, size_t len)
{
    return unwind_table_decode((struct span){(const uint8_t *)table, len});
}

TEST(damaged_information_gives_a_valid_table)
{
    static const char *const names[] = {".eh_frame_hdr", ".eh_frame", ".debug_frame", ".text"};
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_BYTES struct bytes intact = {0};
    AUTO_FD int fd = memfd_create("damaged", 0);
    uint64_t seed = 1;
    unsigned noticed = 0;

    build(COMPILE " -g -fno-asynchronous-unwind-tables", program);
    assert_ok(file_read("a", MIB, &intact));
    replace_content(fd, intact.items, intact.len);
    assert_ok(elf_file_open(fd, &elf));
    for (unsigned round = 0; round < 1200; round++) {
        const GElf_Shdr *section = elf_file_find_section(&elf, names[round % ARRAY_LEN(names)]);

        replace_content(fd, intact.items, intact.len);
        for (int i = 0; i < 3; i++) {
            uint64_t value = random_next(&seed);
            off_t at = (off_t)(section->sh_offset + random_next(&seed) % section->sh_size);

            assert_int_equal(pwrite(fd, &value, 1, at), 1);
        }

        AUTO_FREE struct unwind_table *table = table_of(fd, 0);
        AUTO_FREE struct unwind_table *copy = copy_by_decoding(table, unwind_table_bytes(table));

        assert_non_null(copy);
        for (uint32_t i = 0; i < table->rule_count; i++)
            noticed += table->rules[i].kind == RULE_CORRUPT;
    }
    assert_in_range(noticed, 300, 900);
}

TEST(a_file_for_another_architecture_gets_no_rules)
{
    const uint16_t machine = ARCH_ELF_MACHINE == EM_X86_64 ? EM_AARCH64 : EM_X86_64;

    build(COMPILE, program);

    AUTO_FD int fd = open("a", O_RDWR);
    AUTO_FREE struct unwind_table *ours = table_of(fd, 0);

    assert_int_equal(pwrite(fd, &machine, sizeof(machine), offsetof(Elf64_Ehdr, e_machine)),
                     sizeof(machine));

    AUTO_FREE struct unwind_table *foreign = table_of(fd, 0);

    assert_true(ours->rule_count > 1);
    assert_int_equal(foreign->rule_count, 1);
    assert_int_equal(foreign->rules[0].kind, RULE_UNKNOWN);
}

TEST(hostile_bytes_decode_to_a_safe_table_or_to_none)
{
    build(COMPILE, program);

    AUTO_FD int fd = open("a", O_RDONLY);
    AUTO_FREE struct unwind_table *table = table_of(fd, 0);
    size_t len = unwind_table_bytes(table);
    uint64_t seed = 1;
    unsigned refused = 0;

    for (unsigned round = 0; round < 1000; round++) {
        AUTO_FREE uint8_t *bytes = xmemdup(table, len);
        size_t at = random_next(&seed) % len;

        bytes[at] = (uint8_t)random_next(&seed);

        AUTO_FREE struct unwind_table *copy = unwind_table_decode((struct span){bytes, len});

        refused += !copy;
        for (uint32_t i = 0; copy && i < copy->row_count; i++)
            assert_true(unwind_table_find(copy, unwind_table_rows(copy)[i].offset)->kind <=
                        RULE_CORRUPT);
    }
    for (size_t cut = 0; cut < len; cut++)
        assert_null(copy_by_decoding(table, cut));
    assert_in_range(refused, 100, 999);
}

static void keep_table(void *context, struct unwind_table *table)
{
    *(struct unwind_table **)context = table;
}

TEST(the_reader_answers_for_any_file_without_a_warning)
{
    struct naming naming = {.loop = event_base_new()};
    struct notice_sink notices = {naming_on_notice, &naming};
    struct table_reader *reader =
        table_reader_new(naming.loop, &(struct symbolizer_config){.notices = notices});

    build(COMPILE, program);

    AUTO_FD int elf = open("a", O_RDONLY);
    AUTO_FD int text = open("listing", O_RDONLY);
    AUTO_FREE struct unwind_table *expected = table_of(elf, 0);
    int fds[] = {elf, text, -1, elf};
    struct unwind_table *tables[ARRAY_LEN(fds)] = {0};

    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        table_reader_read(reader, &(struct symbol_source){.file_id = i, .fd = fds[i], .path = "a"},
                          i == 3 ? UINT32_MAX : 0, keep_table, &tables[i]);
    assert_null(tables[2]);
    while (!tables[3])
        event_base_loop(naming.loop, EVLOOP_ONCE);
    assert_memory_equal(tables[0], expected, unwind_table_bytes(expected));
    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        assert_true(!i || (tables[i]->row_count == 1 &&
                           tables[i]->rules[0].kind == (i == 3 ? RULE_UNKNOWN : RULE_UNREAD)));
        free(tables[i]);
    }
    assert_int_equal(naming.warnings, 0);
    table_reader_free(reader);
    event_base_free(naming.loop);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(every_linker_s_start_up_code_has_rules),
        IN_SCRATCH(a_static_program_has_rules_for_glibc_s_special_code),
        IN_SCRATCH(debug_frame_fills_what_eh_frame_leaves),
        IN_SCRATCH(only_proven_code_gets_a_rule),
        IN_SCRATCH(a_frame_record_is_used_only_while_it_is_the_function_s_own),
        IN_SCRATCH(a_call_that_never_returns_lends_no_frame_to_the_next_function),
        IN_SCRATCH(a_copy_of_the_stack_pointer_is_followed_through_a_realignment),
        IN_SCRATCH(a_loop_that_probes_a_large_frame_has_the_rule_of_its_limit),
        IN_SCRATCH(paths_that_disagree_give_no_rule),
        IN_SCRATCH(a_jump_table_proves_its_jump_and_lends_its_frame_to_the_cases),
        IN_SCRATCH(a_function_that_never_returns_is_known_by_its_prologue),
        IN_SCRATCH(a_function_that_is_longer_than_a_chunk_has_rules_throughout),
        IN_SCRATCH(a_block_of_a_deep_function_is_not_taken_for_an_entry),
        IN_SCRATCH(no_rule_rests_on_a_value_that_depends_on_the_path),
        IN_SCRATCH(the_interpreter_of_javascriptcore_keeps_a_frame),
        IN_SCRATCH(a_wrong_index_costs_no_rule),
        IN_SCRATCH(an_fde_that_leaves_out_what_its_code_pushes_is_not_believed),
        IN_SCRATCH(a_bad_fde_costs_only_its_own_range),
        IN_SCRATCH(wide_entries_and_rare_opcodes_are_read),
        IN_SCRATCH(damaged_information_gives_a_valid_table),
        IN_SCRATCH(a_file_for_another_architecture_gets_no_rules),
        IN_SCRATCH(hostile_bytes_decode_to_a_safe_table_or_to_none),
        IN_SCRATCH(the_reader_answers_for_any_file_without_a_warning),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
