#include "checks.h"

#include <fcntl.h>

#include "runtime/place.h"
#include "runtime/symbols.h"

#define BIAS 0x7000

/* From the leaf: in `native`, L is the loop, C its cold part and a dot other code. In `frames`, E
 * ends a run. `depths` has a digit for each frame. */
static void assert_places(const char *native, bool is_whole, const char *frames, const char *depths)
{
    const struct loop_code loop = {{{0x100, 0x200}, {0x10, 0x20}}};
    uint64_t addresses[10];
    struct runtime_frame placed[10] = {0};
    struct runtime_stack stack = {addresses, NULL,           strlen(native), is_whole,
                                  placed,    strlen(frames), NULL,           NULL};
    char got[10] = "";

    for (size_t i = 0; native[i]; i++)
        addresses[i] = BIAS + (native[i] == 'L' ? 0x100 : native[i] == 'C' ? 0x1f : 0x200);
    for (size_t i = 0; frames[i]; i++)
        placed[i].flags = frames[i] == 'E' ? RUNTIME_FRAME_IS_ENTRY : 0;
    place_by_loop(&loop, BIAS, &stack);
    for (size_t i = 0; frames[i]; i++)
        got[i] = (char)('0' + placed[i].native_depth);
    assert_string_equal(got, depths);
}

TEST(each_run_goes_to_its_call)
{
    assert_places(".C..L.", true, "fEffE", "11444");
    assert_places("L.L.", true, "Eff", "022");
}

TEST(only_the_innermost_call_can_be_half_made)
{
    assert_places("L.L.L.", true, "EfE", "244");
    assert_places("..L.L.", true, "EfEE", "2224");
}

TEST(a_truncated_stack_is_matched_from_its_leaf)
{
    assert_places(".L.", false, "fEEE", "1133");
    assert_places(".L.L.L", false, "Ef", "13");
    assert_places("..", false, "fE", "22");
}

TEST(without_a_call_no_frame_has_a_place)
{
    assert_places("....", true, "EE", "44");
}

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
        cmocka_unit_test(each_run_goes_to_its_call),
        cmocka_unit_test(only_the_innermost_call_can_be_half_made),
        cmocka_unit_test(a_truncated_stack_is_matched_from_its_leaf),
        cmocka_unit_test(without_a_call_no_frame_has_a_place),
        IN_SCRATCH(a_stripped_file_gives_the_same_cold_part),
        IN_SCRATCH(symbols_lead_to_the_bytes_of_data),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
