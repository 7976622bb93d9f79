#include "symbolize/dwarf/image.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define X(id, name) name,
static const char *const section_names[] = {DEBUG_SECTIONS(X)};
#undef X

/* libdw refuses a file with nothing but strings, as dwz's can be, so every image has a line section
 * that is never read. */
enum {
    NAMES_INDEX = 1,
    LINE_INDEX,
    FIRST_INDEX
};

struct headers {
    Elf64_Ehdr file;
    Elf64_Shdr sections[FIRST_INDEX + DEBUG_SECTION_COUNT];
    char names[256];
};

const GElf_Shdr *debug_section_find(const struct elf_file *file, const char *name,
                                    const char *suffix)
{
    AUTO_FREE char *standard = xasprintf(".debug_%s%s", name, suffix);
    AUTO_FREE char *gnu = xasprintf(".zdebug_%s%s", name, suffix);

    return elf_file_find_section(file, standard) ?: elf_file_find_section(file, gnu);
}

uint8_t *debug_image_reserve(struct debug_image *image, enum debug_section id, uint64_t len)
{
    if (len > DEBUG_SECTION_MAX_INFLATED_BYTES)
        return NULL;

    uint8_t *data =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (data == MAP_FAILED)
        return NULL;
    madvise(data, len, MADV_NOHUGEPAGE);
    image->sections[id] = image->mappings[id] = (struct span){data, len};
    return data;
}

static struct error *load_section(struct debug_image *image, enum debug_section id,
                                  const struct elf_file *file, const GElf_Shdr *section)
{
    AUTO_SECTION_READER struct section_reader reader = section_reader_open(file, section);
    uint64_t len = reader.size_bytes;

    if (!len)
        return error_new("it is malformed");
    if (reader.method) {
        uint8_t *data = debug_image_reserve(image, id, len);

        if (!data)
            return error_new("it is too large to inflate");
        return section_reader_read(&reader, 0, data, len) ? NULL : error_new("it does not inflate");
    }

    size_t lead = reader.stored.offset % (size_t)getpagesize();
    uint8_t *data = mmap(NULL, lead + len, PROT_READ, MAP_PRIVATE, file->fd,
                         (off_t)(reader.stored.offset - lead));

    if (data == MAP_FAILED)
        return error_errno(errno, "cannot map it");
    image->mappings[id] = (struct span){data, lead + len};
    image->sections[id] = (struct span){data + lead, len};
    image->is_file_backed[id] = true;
    return NULL;
}

struct error *debug_image_load(struct debug_image *image, const struct elf_file *file,
                               const char *suffix)
{
    for (unsigned id = 0; id < DEBUG_SECTION_COUNT; id++) {
        const GElf_Shdr *section = debug_section_find(file, section_names[id], suffix);

        if (section && !image->sections[id].data)
            TRY_CONTEXT(load_section(image, id, file, section), ".debug_%s", section_names[id]);
    }
    return NULL;
}

static struct headers *make_headers(const struct debug_image *image)
{
    struct headers *headers = xcalloc(1, sizeof(*headers));
    size_t used = 1;

    headers->file = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_version = EV_CURRENT,
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_shoff = offsetof(struct headers, sections),
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = ARRAY_LEN(headers->sections),
        .e_shstrndx = NAMES_INDEX};
    headers->sections[NAMES_INDEX] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                                  .sh_offset = offsetof(struct headers, names),
                                                  .sh_size = sizeof(headers->names)};
    for (size_t i = LINE_INDEX; i < ARRAY_LEN(headers->sections); i++) {
        if (i != LINE_INDEX && !image->sections[i - FIRST_INDEX].len)
            continue;
        headers->sections[i] = (Elf64_Shdr){.sh_name = used, .sh_type = SHT_PROGBITS, .sh_size = 1};
        used += 1 + snprintf(headers->names + used, sizeof(headers->names) - used, ".debug_%s",
                             i == LINE_INDEX ? "line" : section_names[i - FIRST_INDEX]);
    }
    return headers;
}

static void point_at(Elf_Data *data, struct span contents)
{
    if (data) {
        data->d_buf = (void *)contents.data;
        data->d_size = contents.len;
    }
}

struct error *debug_image_begin(struct debug_image *image)
{
    image->headers = make_headers(image);
    image->elf = elf_memory(image->headers, sizeof(struct headers));
    for (unsigned id = 0; id < DEBUG_SECTION_COUNT; id++) {
        Elf_Scn *section = elf_getscn(image->elf, FIRST_INDEX + id);
        struct span contents = image->sections[id];

        if (!contents.len)
            continue;
        if ((id == DEBUG_STR || id == DEBUG_LINE_STR) && contents.data[contents.len - 1])
            return error_new(".debug_%s: its last string has no end", section_names[id]);
        /* Versions of libdw differ in which of the two they ask for. */
        point_at(elf_getdata(section, NULL), contents);
        point_at(elf_rawdata(section, NULL), contents);
    }
    image->dwarf = dwarf_begin_elf(image->elf, DWARF_C_READ, NULL);
    return image->dwarf ? NULL : error_new("%s", dwarf_errmsg(-1));
}

void debug_image_shed(const struct debug_image *image)
{
    for (unsigned id = 0; id < DEBUG_SECTION_COUNT; id++) {
        if (image->is_file_backed[id])
            madvise((void *)image->mappings[id].data, image->mappings[id].len, MADV_DONTNEED);
    }
}

void debug_image_close(struct debug_image *image)
{
    dwarf_end(image->dwarf);
    elf_end(image->elf);
    free(image->headers);
    for (unsigned id = 0; id < DEBUG_SECTION_COUNT; id++) {
        if (image->mappings[id].data)
            munmap((void *)image->mappings[id].data, image->mappings[id].len);
    }
    *image = (struct debug_image){0};
}

uint64_t debug_take_length(struct cursor *cursor, unsigned *offset_bytes)
{
    uint32_t length = cursor_u32(cursor);

    *offset_bytes = length == UINT32_MAX ? 8 : 4;
    return length == UINT32_MAX ? cursor_u64(cursor) : length;
}

uint64_t debug_take_number(struct cursor *cursor, unsigned bytes)
{
    uint64_t value = 0;

    if (bytes > sizeof(value))
        cursor_fail(cursor);
    else
        cursor_read(cursor, &value, bytes);
    return value;
}
