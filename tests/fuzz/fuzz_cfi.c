/* Call frame information and machine code to a table, and the walk by that table. */

#include "elf_input.h"
#include "unwind/cfi_file.h"

static void find_function_starts(int fd)
{
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_CFI_FILE struct cfi_file cfi = {0};
    AUTO_VEC struct u64_list addresses = {0};

    if (!fuzz_succeeds(elf_file_open(fd, &elf)))
        return;
    elf_input_offsets(fd, &addresses);
    VEC_FOR_EACH(address, &addresses)
        elf_file_offset_to_address(&elf, *address, address);
    u64_list_sort_unique(&addresses);

    AUTO_FREE uint64_t *starts = xcalloc(addresses.len, sizeof(*starts));

    cfi_file_open(&elf, &cfi);
    cfi_file_function_starts(&cfi, &addresses, starts);
    for (size_t i = 0; i < addresses.len; i++)
        REQUIRE(starts[i] <= addresses.items[i]);
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    if (!pieces.len)
        return;

    int fd = elf_input_file(&pieces);

    elf_input_unwind(fd, pieces.items[0].bytes);
    find_function_starts(fd);
}

static void unwind(int fd)
{
    elf_input_unwind(fd, (struct span){0});
}

/* The C library has the hand-written entries: signal frames, clone, and expressions. */
static void seed_windows(const char *path, struct span content)
{
    struct elf_code code = elf_seed_code(content);

    (void)path;
    for (uint64_t at = code.start; at < code.end; at += ELF_WINDOW_BYTES)
        elf_seed_window(content, at, unwind);
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("cfi-*", elf_seed_whole);
    seed_each_fixture("libc", seed_windows);
}
