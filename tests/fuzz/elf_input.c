#include "elf_input.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "debuginfo/companions.h"
#include "elf/elf_file.h"
#include "stack_input.h"
#include "symbolize/answer_cache.h"
#include "symbolize/elf_names.h"
#include "symbolize/table_job.h"

#define FILE_MAX_BYTES (8 * MIB)
#define PIECE_MAX_BYTES (2 * KIB)
#define OFFSET_COUNT 48

enum {
    UNREAD,
    READ,
    STARTS_PIECE
};

static int current_fd = -1;
static struct bytes marks; /* for each byte of the file that is being made a seed */

/* mk/fuzz.mk has the linker put these two in place of the real ones. */
ssize_t __real_pread(int fd, void *out, size_t len, off_t offset);

static void mark(uint64_t offset, uint64_t len, uint8_t what)
{
    for (uint64_t at = offset; at < marks.len && at - offset < len; at++)
        marks.items[at] |= what;
}

ssize_t __wrap_pread(int fd, void *out, size_t len, off_t offset)
{
    if (marks.len)
        mark((uint64_t)offset, len, READ);
    return __real_pread(fd, out, len, offset);
}

/* The file is its own debug file, shared file and split unit, if it can pass for one. */
int __wrap_companion_open(const struct companion_query *query,
                          bool (*matches)(int fd, void *context), void *context)
{
    int fd = fcntl(current_fd, F_DUPFD_CLOEXEC, 0);

    REQUIRE(query->build_id && query->name);
    if (fd < 0 || matches(fd, context))
        return fd;
    close(fd);
    return -1;
}

int elf_input_file(const struct pieces *pieces)
{
    current_fd = fuzz_file((struct span){0});
    for (size_t i = 1; i < pieces->len; i++) {
        const struct piece *piece = &pieces->items[i];

        if (piece->address < FILE_MAX_BYTES)
            REQUIRE(pwrite(current_fd, piece->bytes.data, piece->bytes.len,
                           (off_t)piece->address) >= 0);
    }
    return current_fd;
}

void elf_input_offsets(int fd, struct u64_list *out)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    GElf_Phdr code = {.p_filesz = 4 * KIB};

    fuzz_succeeds(elf_file_open(fd, &file));
    VEC_FOR_EACH(segment, &file.segments) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            code = *segment;
    }
    for (uint64_t i = 0; i < OFFSET_COUNT; i++)
        VEC_PUSH(out, code.p_offset + code.p_filesz / OFFSET_COUNT * i + i % 7);
    u64_list_sort_unique(out);
}

void elf_input_name(int fd, bool reads_dwarf)
{
    AUTO_VEC struct u64_list offsets = {0};
    AUTO_BYTES struct bytes reply = {0};
    struct cached_file cached = {0};
    const char *warning;

    elf_input_offsets(fd, &offsets);

    struct span request = {(const uint8_t *)offsets.items, offsets.len * sizeof(uint64_t)};

    if (!fuzz_succeeds((reads_dwarf ? elf_names_job : elf_symbols_job)(&fd, request, &reply)))
        return;
    REQUIRE(reply.len <= ELF_NAMES_MAX_REPLY_BYTES);
    REQUIRE(cached_file_absorb(&cached, &offsets, bytes_span(&reply), &warning));
    cached_file_forget_answers(&cached);
    free(cached.build_id);
}

void elf_input_unwind(int fd, struct span stack)
{
    AUTO_VEC struct u64_list offsets = {0};
    AUTO_BYTES struct bytes reply = {0};

    elf_input_offsets(fd, &offsets);

    uint32_t chunk = (uint32_t)(offsets.items[offsets.len / 2] >> CHUNK_SHIFT);

    REQUIRE_OK(table_job(&fd, (struct span){(const uint8_t *)&chunk, sizeof(chunk)}, &reply));
    REQUIRE(reply.len <= TABLE_JOB_MAX_BYTES_A_CHUNK);

    AUTO_FREE struct unwind_table *table = unwind_table_decode(
        (struct span){reply.items + sizeof(uint32_t), reply.len - sizeof(uint32_t)});

    REQUIRE(table);
    stack_input_walk(stack, table);
}

static Elf64_Ehdr header_of(struct span content)
{
    Elf64_Ehdr header;

    REQUIRE(content.len >= sizeof(header));
    memcpy(&header, content.data, sizeof(header));
    return header;
}

static void begin_marks(struct span content)
{
    marks = (struct bytes){xcalloc(content.len, 1), content.len, content.len};
    current_fd = fuzz_file(content);
}

/* libelf reads the headers by itself. */
static void mark_layout(struct span content)
{
    Elf64_Ehdr header = header_of(content);
    AUTO_ELF_FILE struct elf_file file = {0};

    REQUIRE_OK(elf_file_open(current_fd, &file));
    mark(0, sizeof(header) + header.e_phnum * sizeof(Elf64_Phdr), READ);
    mark(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), READ);
    mark(header.e_shoff, 1, STARTS_PIECE);
    mark(content.len - 1, 1, READ);
    VEC_FOR_EACH(section, &file.sections)
        mark(section->sh_offset, 1, STARTS_PIECE);
}

static void write_marked(struct span content)
{
    AUTO_BYTES struct bytes seed = {0};
    AUTO_BYTES struct bytes stack = {0};

    mark_layout(content);
    stack_input_seed(&stack);
    pieces_append(&seed, 0, bytes_span(&stack));
    for (size_t at = 0, len; at < content.len; at += len) {
        len = 1;
        if (!(marks.items[at] & READ))
            continue;
        while (at + len < content.len && len < PIECE_MAX_BYTES && marks.items[at + len] == READ)
            len++;
        pieces_append(&seed, at, (struct span){content.data + at, len});
    }
    VEC_FREE(&marks);
    seed_write(bytes_span(&seed));
}

void elf_seed_whole(const char *path, struct span content)
{
    (void)path;
    begin_marks(content);
    /* Long runs of zeros are padding. */
    for (size_t at = 0; at < content.len; at++) {
        if (content.data[at])
            mark(at - MIN(at, 64), 128, READ);
    }
    write_marked(content);
}

static Elf64_Phdr *code_segment(uint8_t *file, size_t len)
{
    Elf64_Ehdr header = header_of((struct span){file, len});
    Elf64_Phdr *segments = (Elf64_Phdr *)(file + header.e_phoff);

    for (size_t i = 0; i < header.e_phnum; i++) {
        if (segments[i].p_type == PT_LOAD && segments[i].p_flags & PF_X)
            return &segments[i];
    }
    fuzz_fail(__FILE__, __LINE__, "a fixture has no code");
}

struct elf_code elf_seed_code(struct span content)
{
    const Elf64_Phdr *code = code_segment((uint8_t *)content.data, content.len);

    return (struct elf_code){code->p_offset, code->p_offset + code->p_filesz,
                             header_of(content).e_entry - code->p_vaddr + code->p_offset};
}

void elf_seed_window(struct span content, uint64_t window_offset, void (*use)(int fd))
{
    AUTO_FREE uint8_t *copy = xmemdup(content.data, content.len);
    Elf64_Phdr *code = code_segment(copy, content.len);

    code->p_vaddr += window_offset - code->p_offset;
    code->p_offset = window_offset;
    code->p_filesz = code->p_memsz = ELF_WINDOW_BYTES;
    begin_marks((struct span){copy, content.len});
    use(current_fd);
    write_marked((struct span){copy, content.len});
}
