/* The DWARF reader in this process, so that the sanitizers see it: the worker hides crashes. */
#include <dwarf.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "checks.h"
#include "symbolize/dwarf/lines.h"
#include "symbolize/dwarf/source.h"

#define UNIT 1

static const char program[] = "volatile int sink;\n"
                              "static inline __attribute__((always_inline)) void inner(int n)\n"
                              "{\n"
                              "    sink = n;\n"
                              "}\n"
                              "void outer(int count)\n"
                              "{\n"
                              "    for (int i = 0; i < count; i++) inner(i);\n"
                              "}\n";

static void compile(const char *compiler, const char *flag)
{
    const char *argv[] = {compiler,    "-O1", "-g", flag,   "-shared", "-fPIC",
                          "-nostdlib", "a.c", "-o", "a.so", NULL};
    AUTO_FD int source = open("a.c", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    pid_t pid;
    int status;

    assert_ok(fd_write_all(source, program, strlen(program)));
    if (posix_spawnp(&pid, compiler, NULL, NULL, (char **)argv, environ)) {
        print_message("%s is not installed\n", compiler);
        skip();
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

static void list_code(const struct elf_file *file, struct u64_list *out)
{
    const GElf_Shdr *text = elf_file_find_section(file, ".text");

    assert_non_null(text);
    for (uint64_t i = 0; i < text->sh_size; i++)
        VEC_PUSH(out, text->sh_addr + i);
}

/* Returns the discriminator of the inlined call. */
static uint32_t check_inlined_call(const char *compiler, const char *flag)
{
    compile(compiler, flag);

    AUTO_FD int fd = open("a.so", O_RDONLY | O_CLOEXEC);
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_VEC struct u64_list addresses = {0};
    AUTO_SOURCE_BATCH struct source_batch batch = {.addresses = &addresses};
    uint32_t discriminator = 0;
    size_t stores = 0;

    assert_ok(elf_file_open(fd, &file));
    list_code(&file, &addresses);
    assert_ok(source_batch_resolve(&batch, &file));
    for (size_t i = 0; i < addresses.len; i++) {
        const struct source_place *place = &batch.places[i];
        const struct source_scope *scope = &batch.scopes.items[place->scope];

        if (place->position.line != 4 || !scope->caller)
            continue;
        stores++;
        assert_string_equal(strrchr(place->position.file, '/'), "/a.c");
        assert_string_equal(scope->name, "inner");
        assert_int_equal(scope->start_line, 2);
        assert_int_equal(scope->call.line, 8);
        assert_string_equal(batch.scopes.items[scope->caller].name, "outer");
        assert_int_equal(batch.scopes.items[scope->caller].start_line, 6);
        discriminator = scope->call.discriminator;
    }
    assert_true(stores > 0);
    return discriminator;
}

TEST(gcc_gives_lines_and_inlined_calls)
{
    const char *flags[] = {"-gdwarf-2", "-gdwarf-4", "-gdwarf-5", "-gdwarf64", "-gz=zlib"};

    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        check_inlined_call("gcc", flags[i]);
}

TEST(clang_gives_an_inlined_call_its_discriminator)
{
    assert_int_equal(check_inlined_call("clang", "-gdwarf-4"), 0);
    assert_int_not_equal(check_inlined_call("clang", "-fdebug-info-for-profiling"), 0);
}

TEST(a_discriminator_holds_for_one_row)
{
    const uint8_t set_address[] = {0, 9, DW_LNE_set_address, 0, 0x10, 0, 0, 0, 0, 0, 0};
    const uint8_t set_discriminator[] = {0, 3, DW_LNE_set_discriminator, 0x82, 1};
    const uint8_t row[] = {DW_LNS_copy, DW_LNS_advance_pc, 4, DW_LNS_advance_line, 1};
    const uint8_t end[] = {0, 1, DW_LNE_end_sequence};
    uint64_t items[] = {0x1003, 0x1004, 0x1008};
    struct u64_list addresses = {items, ARRAY_LEN(items), 0};
    struct source_place places[] = {{.unit = UNIT}, {.unit = UNIT}, {.unit = UNIT}};
    struct source_batch batch = {.addresses = &addresses, .places = places};
    AUTO_LINE_TABLE struct line_table table = {
        .instruction_bytes = 1, .line_range = 14, .opcode_base = 13};

    VEC_APPEND(&table.contents, set_address, sizeof(set_address));
    VEC_APPEND(&table.contents, set_discriminator, sizeof(set_discriminator));
    VEC_APPEND(&table.contents, row, sizeof(row));
    VEC_APPEND(&table.contents, row, sizeof(row));
    VEC_APPEND(&table.contents, end, sizeof(end));
    table.program = cursor_over(bytes_span(&table.contents));
    line_table_run(&table, UNIT, &batch);
    assert_int_equal(places[0].position.line, 1);
    assert_int_equal(places[0].position.discriminator, 130);
    assert_int_equal(places[1].position.line, 2);
    assert_int_equal(places[1].position.discriminator, 0);
    assert_int_equal(places[2].position.line, 0);
}

/* Returns whether the damage was reported. */
static bool resolve_damaged(int fd, const struct u64_list *addresses)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_SOURCE_BATCH struct source_batch batch = {.addresses = addresses};

    assert_ok(elf_file_open(fd, &file));

    AUTO_ERROR struct error *error = source_batch_resolve(&batch, &file);

    for (size_t i = 0; i < addresses->len; i++)
        assert_true(batch.places[i].scope < batch.scopes.len);
    for (size_t i = 1; i < batch.scopes.len; i++)
        assert_true(batch.scopes.items[i].caller < i);
    return error;
}

static void damage_sections(const char *flag, uint64_t *seed)
{
    const char *names[] = {".debug_line", ".debug_aranges", ".debug_info", ".debug_abbrev"};

    compile("gcc", flag);

    AUTO_FD int fd = open("a.so", O_RDWR | O_CLOEXEC);
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_VEC struct u64_list addresses = {0};
    size_t reported = 0;

    assert_ok(elf_file_open(fd, &file));
    list_code(&file, &addresses);
    for (size_t round = 0; round < 1000; round++) {
        const GElf_Shdr *section = elf_file_find_section(&file, names[round % ARRAY_LEN(names)]);
        off_t at = (off_t)(section->sh_offset + random_next(seed) % section->sh_size);
        uint8_t old, wrong = (uint8_t)random_next(seed);

        assert_int_equal(pread(fd, &old, 1, at), 1);
        assert_int_equal(pwrite(fd, &wrong, 1, at), 1);
        reported += resolve_damaged(fd, &addresses);
        assert_int_equal(pwrite(fd, &old, 1, at), 1);
    }
    assert_true(reported > 0);
    assert_false(resolve_damaged(fd, &addresses));
}

TEST(damaged_sections_give_a_sound_batch)
{
    uint64_t seed = 1;

    damage_sections("-gdwarf-4", &seed);
    damage_sections("-gdwarf-5", &seed);
    damage_sections("-gz=zlib", &seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(gcc_gives_lines_and_inlined_calls),
        IN_SCRATCH(clang_gives_an_inlined_call_its_discriminator),
        cmocka_unit_test(a_discriminator_holds_for_one_row),
        IN_SCRATCH(damaged_sections_give_a_sound_batch),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
