#include "elf/elf_file.h"

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_SEGMENTS 4096
#define MAX_SECTIONS 65536
#define NAME_CACHE_MAX_BYTES (16 * KIB)
#define NOTES_MAX_BYTES (16 * KIB)

static struct error *read_segments(struct elf_file *file)
{
    size_t count;

    if (elf_getphdrnum(file->elf, &count) || !count || count > MAX_SEGMENTS)
        return error_new("corrupt ELF file: no usable program headers");
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr segment;

        if (!gelf_getphdr(file->elf, (int)i, &segment))
            return error_new("corrupt ELF file: %s", elf_errmsg(-1));
        VEC_PUSH(&file->segments, segment);
    }
    return NULL;
}

/* A program runs without section headers, so bad ones are no error. */
static void read_sections(struct elf_file *file)
{
    size_t count;

    if (elf_getshdrnum(file->elf, &count) || count > MAX_SECTIONS)
        return;
    if (elf_getshdrstrndx(file->elf, &file->section_names))
        file->section_names = SHN_UNDEF;
    for (size_t i = 0; i < count; i++) {
        GElf_Shdr section;

        if (!gelf_getshdr(elf_getscn(file->elf, i), &section))
            return;
        VEC_PUSH(&file->sections, section);
    }
}

static void cache_section_names(struct elf_file *file)
{
    struct elf_range names = elf_file_section_range(file, file->section_names);
    size_t len = MIN(names.size_bytes, NAME_CACHE_MAX_BYTES);

    if (!len)
        return;
    VEC_RESERVE(&file->name_cache, len);
    file->name_cache.len = elf_file_read(file, names.offset, file->name_cache.items, len);
}

static bool lacks_code(const struct elf_file *file)
{
    bool lacks = false;

    VEC_FOR_EACH(section, &file->sections) {
        if (!(section->sh_flags & SHF_EXECINSTR) || !section->sh_size)
            continue;
        if (section->sh_type != SHT_NOBITS)
            return false;
        lacks = true;
    }
    return lacks;
}

static struct error *read_headers(struct elf_file *file)
{
    GElf_Ehdr header;

    if (!file->elf)
        return error_new("corrupt ELF file: %s", elf_errmsg(-1));
    if (elf_kind(file->elf) != ELF_K_ELF || !gelf_getehdr(file->elf, &header))
        return error_new("not an ELF file");
    if (header.e_ident[EI_DATA] != ELFDATA2LSB)
        return error_new("not a little-endian ELF file");
    file->is_64_bit = header.e_ident[EI_CLASS] == ELFCLASS64;
    file->machine = header.e_machine;
    file->entry_address = header.e_entry;
    read_sections(file);
    cache_section_names(file);
    file->lost_sections = header.e_shoff && !file->sections.len;
    file->is_debug_only = lacks_code(file);
    return NULL;
}

struct error *elf_file_open_sections(int fd, struct elf_file *file)
{
    struct stat status;

    *file = (struct elf_file){.fd = fd};
    if (fstat(fd, &status))
        return error_errno(errno, "cannot read the file");
    if (!S_ISREG(status.st_mode))
        return error_new("not a regular file");
    file->size_bytes = (uint64_t)status.st_size;

    elf_version(EV_CURRENT);
    file->elf = elf_begin(fd, ELF_C_READ, NULL);
    return read_headers(file);
}

struct error *elf_file_open(int fd, struct elf_file *file)
{
    TRY(elf_file_open_sections(fd, file));
    return read_segments(file);
}

struct error *elf_file_open_image(struct bytes *image, struct elf_file *file)
{
    *file = (struct elf_file){.fd = -1, .image = *image, .size_bytes = image->len};
    *image = (struct bytes){0};
    elf_version(EV_CURRENT);
    file->elf = elf_memory((char *)file->image.items, file->image.len);
    return read_headers(file);
}

void elf_file_close(struct elf_file *file)
{
    elf_end(TAKE(file->elf));
    VEC_FREE(&file->image);
    VEC_FREE(&file->segments);
    VEC_FREE(&file->sections);
    VEC_FREE(&file->name_cache);
}

size_t elf_file_read(const struct elf_file *file, uint64_t offset, void *out, size_t len)
{
    if (offset >= file->size_bytes)
        return 0;
    if (file->image.items) {
        len = MIN(len, file->size_bytes - offset);
        memcpy(out, file->image.items + offset, len);
        return len;
    }

    ssize_t got = TEMP_FAILURE_RETRY(pread(file->fd, out, len, (off_t)offset));

    return got < 0 ? 0 : (size_t)got;
}

void elf_file_string(const struct elf_file *file, struct elf_range table, uint64_t index,
                     char out[ELF_NAME_MAX_BYTES])
{
    size_t len = 0;

    if (index < table.size_bytes)
        len = elf_file_read(file, table.offset + index, out,
                            MIN(table.size_bytes - index, ELF_NAME_MAX_BYTES - 1));
    out[len] = '\0';
}

bool elf_file_holds(const struct elf_file *file, struct elf_range range)
{
    return range.offset <= file->size_bytes && range.size_bytes <= file->size_bytes - range.offset;
}

/* objcopy keeps the addresses and sizes of a debug file's segments, but not their offsets. Linkers
 * put each segment at the first free offset that agrees with its address, modulo its alignment. */
static bool rebuilt_offset_to_address(const struct elf_file *file, uint64_t offset,
                                      uint64_t *address)
{
    uint64_t start = 0;

    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD)
            continue;
        start += (segment->p_vaddr - start) % MAX(segment->p_align, 1);
        if (offset - start < segment->p_memsz) {
            *address = offset - start + segment->p_vaddr;
            return true;
        }
        start += segment->p_memsz;
    }
    return false;
}

static bool lost_code_offsets(const struct elf_file *file)
{
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
            return file->is_debug_only && segment->p_filesz < segment->p_memsz;
    }
    return false;
}

bool elf_file_offset_to_address(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
    bool found = false;

    if (lost_code_offsets(file))
        return rebuilt_offset_to_address(file, offset, address);
    VEC_FOR_EACH(segment, &file->segments) {
        if (segment->p_type != PT_LOAD || offset - segment->p_offset >= segment->p_filesz)
            continue;
        *address = offset - segment->p_offset + segment->p_vaddr;
        found = true;
        if (segment->p_flags & PF_X)
            break;
    }
    return found;
}

struct elf_range elf_file_range_at(const struct elf_file *file, uint64_t address)
{
    if (file->is_debug_only)
        return (struct elf_range){0};
    VEC_FOR_EACH(segment, &file->segments) {
        uint64_t skipped = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && skipped < segment->p_filesz)
            return (struct elf_range){segment->p_offset + skipped, segment->p_filesz - skipped};
    }
    return (struct elf_range){0};
}

struct elf_range elf_file_section_range(const struct elf_file *file, size_t section)
{
    if (section == SHN_UNDEF || section >= file->sections.len)
        return (struct elf_range){0};

    const GElf_Shdr *header = &file->sections.items[section];

    return (struct elf_range){header->sh_offset,
                              header->sh_type == SHT_NOBITS ? 0 : header->sh_size};
}

void elf_file_section_name(const struct elf_file *file, const GElf_Shdr *section,
                           char out[ELF_NAME_MAX_BYTES])
{
    struct cursor cache = cursor_over(bytes_span(&file->name_cache));

    cursor_seek(&cache, section->sh_name);

    const char *name = cursor_string(&cache);

    if (cache.failed)
        elf_file_string(file, elf_file_section_range(file, file->section_names), section->sh_name,
                        out);
    else
        *(char *)mempcpy(out, name, strnlen(name, ELF_NAME_MAX_BYTES - 1)) = '\0';
}

const GElf_Shdr *elf_file_find_section(const struct elf_file *file, const char *name)
{
    char found[ELF_NAME_MAX_BYTES];

    VEC_FOR_EACH(section, &file->sections) {
        elf_file_section_name(file, section, found);
        if (section->sh_type != SHT_NOBITS && section->sh_size && !strcmp(found, name))
            return section;
    }
    return NULL;
}

void elf_notes_build_id(struct span notes, size_t alignment, char out[ELF_BUILD_ID_TEXT_BYTES])
{
    struct cursor cursor = cursor_over(notes);

    out[0] = '\0';
    while (cursor_left(&cursor)) {
        uint32_t owner_bytes = cursor_u32(&cursor);
        uint32_t id_bytes = cursor_u32(&cursor);
        uint32_t type = cursor_u32(&cursor);
        struct span owner = cursor_span(&cursor, owner_bytes);

        cursor_seek(&cursor, roundup(cursor.position, alignment));

        struct span id = cursor_span(&cursor, id_bytes);

        if (type == NT_GNU_BUILD_ID && owner.len == sizeof(ELF_NOTE_GNU) &&
            !memcmp(owner.data, ELF_NOTE_GNU, owner.len) && id.len <= ELF_BUILD_ID_MAX_BYTES) {
            text_hex(id, out, ELF_BUILD_ID_TEXT_BYTES);
            return;
        }
        cursor_seek(&cursor, roundup(cursor.position, alignment));
    }
}

static void read_build_id(const struct elf_file *file, struct elf_range range, uint64_t alignment,
                          char out[ELF_BUILD_ID_TEXT_BYTES])
{
    uint8_t notes[NOTES_MAX_BYTES];
    size_t len = elf_file_read(file, range.offset, notes, MIN(range.size_bytes, sizeof(notes)));

    elf_notes_build_id((struct span){notes, len}, alignment == 8 ? 8 : 4, out);
}

void elf_file_build_id(const struct elf_file *file, char out[ELF_BUILD_ID_TEXT_BYTES])
{
    out[0] = '\0';
    VEC_FOR_EACH(segment, &file->segments) {
        if (!out[0] && segment->p_type == PT_NOTE)
            read_build_id(file, (struct elf_range){segment->p_offset, segment->p_filesz},
                          segment->p_align, out);
    }
    /* Go's linker leaves the note out of PT_NOTE. */
    VEC_FOR_EACH(section, &file->sections) {
        if (!out[0] && section->sh_type == SHT_NOTE)
            read_build_id(file, (struct elf_range){section->sh_offset, section->sh_size},
                          section->sh_addralign, out);
    }
}

bool elf_stream_next(struct elf_stream *stream, struct cursor *entry)
{
    if (cursor_left(&stream->buffered) < stream->entry_bytes) {
        size_t len = elf_file_read(stream->file, stream->left.offset, stream->buffer,
                                   MIN(stream->left.size_bytes, sizeof(stream->buffer)));

        len -= len % stream->entry_bytes;
        if (!len)
            return false;
        stream->left.offset += len;
        stream->left.size_bytes -= len;
        stream->buffered = cursor_over((struct span){stream->buffer, len});
    }
    *entry = cursor_over(cursor_span(&stream->buffered, stream->entry_bytes));
    return true;
}
