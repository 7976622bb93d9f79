/* Lines, scopes and split units, and the compressed sections that hold them. */

#include "elf_input.h"

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    elf_input_name(elf_input_file(&pieces), true);
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("dwarf-*", elf_seed_whole);
}
