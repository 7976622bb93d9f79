#include "checks.h"

#include <fcntl.h>

#include "runtime/place.h"
#include "runtime/symbols.h"

static const char cold_program[] =
    "#include <stdio.h>\n"
    "__attribute__((cold, noinline)) void rare(int x) { printf(\"%d\", x); }\n"
    "__attribute__((noinline)) int tail(int x) { return printf(\"%d\", x) + x; }\n"
    "int loop(int *code) {\n"
    "    int sum = 0;\n"
    "    for (; *code; sum += tail(*code++))\n"
    "        if (*code < 0) { rare(sum); rare(*code); }\n"
    "    return tail(sum);\n"
    "}\n"
    "int words[4] = {1, 2, 3, 4}, zeros[4096];\n";

static void find_loop(const char *path, struct loop_code *loop)
{
    AUTO_FD int fd = open(path, O_RDONLY);
    AUTO_ELF_FILE struct elf_file file = {0};

    assert_ok(elf_file_open(fd, &file));
    loop_code_find(&file, "loop", loop);
}

static void compile(void)
{
    AUTO_FD int fd = creat("loop.c", 0600);

    assert_ok(fd_write_all(fd, cold_program, strlen(cold_program)));
    // NOLINTNEXTLINE(cert-env33-c)
    if (system("gcc -O2 -shared -fPIC -fno-semantic-interposition loop.c -o full.so && "
               "strip full.so -o stripped.so"))
        skip();
}

TEST(a_stripped_file_gives_the_same_cold_part)
{
    struct loop_code named, found;

    compile();
    find_loop("full.so", &named);
    find_loop("stripped.so", &found);
    assert_true(named.ranges[1].end > named.ranges[1].start);
    assert_memory_equal(&named, &found, sizeof(named));
}

/* As BOLT leaves it: the cold part is reached only from the warm one. The last is a function. */
static const char split_program[] =
    ".macro part name; .type \\name,@function; \\name: .cfi_startproc; .endm\n"
    ".macro done name; .cfi_endproc; .size \\name,.-\\name; .skip 300; .endm\n"
    ".globl loop\n"
    "part loop; push %rbx; .cfi_def_cfa_offset 16; 1: jz 2f; jc 4f; pop %rbx; ret; done loop\n"
    "part loop.warm; .cfi_def_cfa_offset 16; 2: jz 3f; call 4f; jmp 1b; done loop.warm\n"
    "part loop.cold.0; .cfi_def_cfa_offset 16; 3: nop; jmp 2b; done loop.cold.0\n"
    "part loop.cold.1; 4: push %rbx; .cfi_def_cfa_offset 16; pop %rbx; ret; done loop.cold.1\n";

TEST(warm_and_cold_parts_are_found_with_or_without_names_and_functions_are_not)
{
    AUTO_FD int fd = creat("split.s", 0600);
    struct loop_code named, found;

    assert_ok(fd_write_all(fd, split_program, strlen(split_program)));
    // NOLINTNEXTLINE(cert-env33-c)
    if (system("gcc -shared -nostdlib split.s -o full.so && strip full.so -o stripped.so"))
        skip();
    find_loop("full.so", &named);
    find_loop("stripped.so", &found);
    assert_true(named.ranges[2].end);
    assert_false(named.ranges[3].end);
    assert_memory_equal(&named, &found, sizeof(named));
}

static void count_symbol(void *count, const char *name, const GElf_Sym *symbol)
{
    *(int *)count += !strcmp(name, "loop.cold") && symbol->st_size;
}

TEST(symbols_lead_to_the_bytes_of_data)
{
    struct wanted_symbol symbols[] = {{.name = "words"}, {.name = "zeros"}, {.name = "printf"}};
    int words[4], cold_parts = 0;

    compile();

    AUTO_FD int fd = open("full.so", O_RDONLY);
    AUTO_ELF_FILE struct elf_file file = {0};

    assert_ok(elf_file_open(fd, &file));
    runtime_find_symbols(&file, symbols, ARRAY_LEN(symbols));
    assert_false(symbols[2].is_found);
    assert_true(runtime_read_file(&file, symbols[0].address, words, symbols[0].size));
    assert_int_equal(words[3], 4);
    assert_true(runtime_read_file(&file, symbols[1].address + 8000, words, sizeof(words)));
    assert_int_equal(words[3], 0);
    assert_false(runtime_read_file(&file, symbols[1].address + MIB, words, sizeof(words)));
    runtime_each_symbol(&file, "loop.", count_symbol, &cold_parts);
    assert_int_equal(cold_parts, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_stripped_file_gives_the_same_cold_part),
        IN_SCRATCH(warm_and_cold_parts_are_found_with_or_without_names_and_functions_are_not),
        IN_SCRATCH(symbols_lead_to_the_bytes_of_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
