/* The table of a real Go program, sound and damaged. */
#include <fcntl.h>

#include "checks.h"
#include "elf/go_module.h"
#include "symbolize/go_names.h"
#include "unwind/cfi_file.h"

#define CODE_BYTES (256 * KIB)

static int shell(const char *command)
{
    return system(command); /* NOLINT(cert-env33-c,bugprone-command-processor) */
}

static size_t count_named(const struct elf_file *file, uint64_t text_address, uint32_t chunk)
{
    struct named_frame frames[NAMED_FRAMES_MAX];
    struct go_names *names = go_names_open(file);
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    size_t named = 0;

    for (uint64_t at = 0; names && at < CODE_BYTES; at += KIB)
        named += go_names_find(names, text_address + at, frames) > 0;
    go_names_free(names);
    cfi_file_open(file, &cfi);

    AUTO_FREE struct unwind_table *table = cfi_file_table(&cfi, chunk);
    AUTO_FREE struct unwind_table *checked =
        unwind_table_decode((struct span){(const uint8_t *)table, unwind_table_bytes(table)});

    assert_non_null(checked);
    return named;
}

TEST(damage_costs_only_names)
{
    if (shell("go version >/dev/null")) {
        print_message("go is not installed\n");
        skip();
    }
    assert_int_equal(shell("echo 'package main; func main() {}' >a.go && go build -o a a.go"), 0);

    AUTO_FD int fd = open("a", O_RDWR);
    AUTO_ELF_FILE struct elf_file file = {0};
    struct go_module module;
    uint64_t seed = 1;

    assert_ok(elf_file_open(fd, &file));
    assert_true(go_module_find(&file, &module));

    size_t sound = count_named(&file, module.text_address, 0);
    const GElf_Shdr *section = elf_file_find_section(&file, ".gopclntab");

    assert_true(sound > 200);
    for (uint32_t round = 0; round < 60; round++) {
        for (uint32_t i = 0; i < round * 10; i++) {
            uint64_t noise = random_next(&seed);
            uint64_t offset = section->sh_offset + random_next(&seed) % section->sh_size;

            assert_int_equal(pwrite(fd, &noise, 4, (off_t)offset), 4);
        }
        count_named(&file, module.text_address, round % 8);
    }
    assert_true(count_named(&file, module.text_address, 0) < sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_SCRATCH(damage_costs_only_names)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
