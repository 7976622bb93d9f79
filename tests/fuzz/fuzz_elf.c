/* The worker's jobs on an ELF file's symbols: names, stubs, versions, functions, code, runtimes and
 * allocators. */

#include "elf_input.h"
#include "runtime/inspect_job.h"
#include "symbolize/alloc/alloc_job.h"
#include "symbolize/code/code_reply.h"
#include "symbolize/code/function_list.h"
#include "symbolize/code/functions_job.h"
#include "symbolize/identify_job.h"
#include "worker/wire.h"

static void list_functions(int fd, enum function_filter filter, const char *text)
{
    AUTO_BYTES struct bytes request = {0};
    AUTO(function_list_free) struct function_list list = {0};

    wire_put_u32(&request, filter);
    wire_put_string(&request, text);
    if (fuzz_succeeds(functions_job(&fd, bytes_span(&request), &list.reply)))
        REQUIRE(function_list_parse(&list));
}

static void read_code(int fd)
{
    AUTO_VEC struct u64_list offsets = {0};
    AUTO_BYTES struct bytes reply = {0};

    elf_input_offsets(fd, &offsets);
    if (fuzz_succeeds(
            code_job(&fd, (struct span){(const uint8_t *)offsets.items, 8 * offsets.len}, &reply)))
        REQUIRE(code_reply_parse(bytes_span(&reply), &(struct code_reply){0}));
    REQUIRE(reply.len <= CODE_MAX_REPLY_BYTES);
    reply.len = 0;
    fuzz_succeeds(identify_job(&fd, (struct span){0}, &reply));
}

/* Each runtime's reader also gets files that lack its markers. */
static void inspect(int fd)
{
    static struct runtime_file found;
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_BYTES struct bytes reply = {0};

    if (fuzz_succeeds(inspect_job(&fd, (struct span){(uint8_t[4]){0}, 4}, &reply)))
        REQUIRE(reply.len == sizeof(struct inspection));
    if (!fuzz_succeeds(elf_file_open(fd, &elf)))
        return;
    for (uint32_t runtime = 0; runtime < RUNTIME_COUNT; runtime++) {
        memset(&found, 0, sizeof(found));
        fuzz_succeeds(runtimes[runtime]->inspect(&elf, &found));
    }
}

static void place_allocator_probes(int fd)
{
    AUTO_BYTES struct bytes reply = {0};

    if (fuzz_succeeds(alloc_job(&fd, (struct span){0}, &reply)))
        REQUIRE((reply.len - sizeof(uint32_t)) % sizeof(struct placed_point) == 0);
}

void fuzz_one(struct span input)
{
    AUTO_VEC struct pieces pieces = {0};

    pieces_parse(input, &pieces);

    int fd = elf_input_file(&pieces);

    elf_input_name(fd, false);
    list_functions(fd, FUNCTIONS_MATCHING, "");
    list_functions(fd, FUNCTIONS_NAMED, "shapes::square");
    read_code(fd);
    inspect(fd);
    place_allocator_probes(fd);
}

void fuzz_make_seeds(void)
{
    seed_each_fixture("elf-*", elf_seed_whole);
}
