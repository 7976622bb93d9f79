/* Go's function table: finding it, names, lines and inlined calls, the rules made from it, and the
 * place of the heap profile. */

#include "elf/elf_file.h"
#include "elf_input.h"
#include "symbolize/go_heap_job.h"
#include "symbolize/go_names.h"

static void name(int fd)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_VEC struct u64_list offsets = {0};
    struct named_frame frames[NAMED_FRAMES_MAX];
    struct go_names *names = fuzz_succeeds(elf_file_open(fd, &file)) ? go_names_open(&file) : NULL;

    if (!names)
        return;
    elf_input_offsets(fd, &offsets);
    VEC_FOR_EACH(address, &offsets) {
        elf_file_offset_to_address(&file, *address, address);

        size_t count = go_names_find(names, *address, frames);

        REQUIRE(count <= NAMED_FRAMES_MAX && (!count || frames[count - 1].name[0]));
        for (size_t i = 0; i < count; i++)
            REQUIRE(strlen(frames[i].filename) < ELF_NAME_MAX_BYTES);
    }
    go_names_free(names);

    AUTO_BYTES struct bytes reply = {0};
    struct span addresses = {(const uint8_t *)offsets.items, offsets.len * sizeof(uint64_t)};

    if (offsets.len && fuzz_succeeds(go_heap_job(&fd, addresses, &reply)))
        REQUIRE(reply.len == offsets.len * sizeof(struct go_frame));
    fuzz_succeeds(go_heap_job(&fd, (struct span){0}, &reply));
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);
    if (!pieces.len)
        return;

    int fd = elf_input_file(&pieces);

    name(fd);
    elf_input_unwind(fd, pieces.items[0].bytes);
}

static void use(int fd)
{
    name(fd);
    elf_input_unwind(fd, (struct span){0});
}

/* The assembly that switches stacks lies around the entry point. */
static void seed_windows(const char *path, struct span content)
{
    struct elf_code code = elf_seed_code(content);

    (void)path;
    elf_seed_window(content, code.start + ELF_WINDOW_BYTES, use);
    for (uint64_t i = 0; i < 4; i++)
        elf_seed_window(content, code.entry - i * ELF_WINDOW_BYTES, use);
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("go-*", seed_windows);
}
