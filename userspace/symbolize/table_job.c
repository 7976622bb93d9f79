#include "symbolize/table_job.h"

#include "unwind/cfi_file.h"

static struct unwind_table *build_table(int fd, uint32_t chunk)
{
    AUTO_ELF_FILE struct elf_file elf = {0};
    AUTO_CFI_FILE struct cfi_file file = {0};
    AUTO_ERROR struct error *not_elf = elf_file_open(fd, &elf);

    if (not_elf) /* JIT compilers map code from plain files */
        return unwind_table_uniform(RULE_NONE);
    cfi_file_open(&elf, &file);
    return cfi_file_table(&file, chunk);
}

struct error *table_job(const int *fds, struct span input, struct bytes *reply)
{
    struct cursor request = cursor_over(input);
    AUTO_FREE struct unwind_table *table = build_table(fds[0], cursor_u32(&request));

    VEC_APPEND(reply, table, unwind_table_bytes(table));
    return NULL;
}
