#include "symbolize/table_job.h"

#include "symbolize/dwarf/debug_file.h"
#include "unwind/cfi_file.h"
#include "worker/wire.h"

struct files {
    const struct elf_file *binary;
    struct elf_file *debug;
};

static const struct elf_file *find_debug_file(void *context)
{
    const struct files *files = context;

    return debug_file_open(files->binary, files->debug) ? files->debug : NULL;
}

struct error *table_job(const int *fds, struct span input, struct bytes *reply)
{
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_DEBUG_FILE struct elf_file debug = {0};
    struct files files = {&elf, &debug};
    AUTO_CFI_FILE struct cfi_file file = {0};
    AUTO_ERROR struct error *not_elf = elf_file_open(fds[0], &elf);
    struct cursor request = cursor_over(input);

    if (!not_elf)
        cfi_file_open(&elf, &file);
    file.find_debug_file = find_debug_file;
    file.context = &files;
    while (cursor_left(&request) >= sizeof(uint32_t)) {
        uint32_t chunk = cursor_u32(&request);
        AUTO_FREE struct unwind_table *table =
            not_elf ? unwind_table_uniform(RULE_UNREAD) : cfi_file_table(&file, chunk);

        wire_put_u32(reply, (uint32_t)unwind_table_bytes(table));
        VEC_APPEND(reply, table, unwind_table_bytes(table));
    }
    return NULL;
}
