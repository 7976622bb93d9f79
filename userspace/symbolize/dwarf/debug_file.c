#include "symbolize/dwarf/debug_file.h"

#include <lzma.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>
#include <zlib.h>

#include "base/text.h"
#include "debuginfo/companions.h"
#include "elf/compressed_section.h"

#define LINK_MAX_BYTES (8 * KIB)
#define XZ_MAX_MEMORY_BYTES (80 * MIB) /* xz -9 needs 65 */
#define XZ_STEP_BYTES (64 * KIB)

struct identity {
    char build_id[ELF_BUILD_ID_TEXT_BYTES];
    bool is_supplement; /* `build_id` is then the checksum in .debug_sup */
    bool has_checksum;
    uint32_t checksum;
};

void debug_file_close(struct elf_file *file)
{
    if (file->elf && file->fd >= 0)
        close(file->fd);
    elf_file_close(file);
    *file = (struct elf_file){0};
}

static uint32_t checksum_of(const struct elf_file *file)
{
    uint8_t buffer[32 * KIB];
    uint32_t checksum = 0;

    for (size_t at = 0, len; (len = elf_file_read(file, at, buffer, sizeof(buffer))); at += len)
        checksum = crc32(checksum, buffer, len);
    return checksum;
}

static struct cursor read_link(const struct elf_file *file, const char *name, struct bytes *link)
{
    error_free(
        compressed_section_read(file, elf_file_find_section(file, name), LINK_MAX_BYTES, link));
    return cursor_over(bytes_span(link));
}

static void format_id(struct cursor *id, char out[ELF_BUILD_ID_TEXT_BYTES])
{
    text_hex(cursor_span(id, cursor_left(id)), out, ELF_BUILD_ID_TEXT_BYTES);
}

/* DWARF 5's link to a shared file, which that file has too. Returns the name, which is in
 * `contents`. */
static const char *read_supplement_link(const struct elf_file *file, bool is_supplement,
                                        struct bytes *contents, char id[ELF_BUILD_ID_TEXT_BYTES])
{
    struct cursor link = read_link(file, ".debug_sup", contents);

    cursor_u16(&link); /* the version */
    if (cursor_u8(&link) != is_supplement)
        cursor_fail(&link);

    const char *name = cursor_string(&link);
    struct cursor checksum = cursor_over(cursor_span(&link, cursor_uleb128(&link)));

    format_id(&checksum, id);
    return name;
}

/* The build ID decides where both have one: dwz and compression change a file's checksum. */
static bool has_identity(int fd, void *context)
{
    const struct identity *wanted = context;
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_ERROR struct error *failure = elf_file_open_sections(fd, &file);
    AUTO_BYTES struct bytes link = {0};
    char build_id[ELF_BUILD_ID_TEXT_BYTES];

    if (failure)
        return false;
    if (wanted->is_supplement)
        read_supplement_link(&file, true, &link, build_id);
    else
        elf_file_build_id(&file, build_id);
    if (build_id[0] && wanted->build_id[0])
        return !strcmp(build_id, wanted->build_id);
    return wanted->has_checksum && checksum_of(&file) == wanted->checksum;
}

static bool open_companion(enum companion_kind kind, const char *name, struct identity *identity,
                           struct elf_file *out)
{
    if (!name[0] && !identity->build_id[0])
        return false;

    int fd = companion_open(&(struct companion_query){kind, identity->build_id, name}, has_identity,
                            identity);

    if (fd < 0)
        return false;

    AUTO_ERROR struct error *failure = elf_file_open_sections(fd, out);

    if (failure) {
        close(fd);
        elf_file_close(out);
    }
    return !failure;
}

bool debug_file_open(const struct elf_file *binary, struct elf_file *out)
{
    AUTO_BYTES struct bytes contents = {0};
    struct cursor link = read_link(binary, ".gnu_debuglink", &contents);
    const char *name = cursor_string(&link);
    struct identity identity = {0};

    cursor_seek(&link, roundup(link.position, sizeof(identity.checksum)));
    identity.checksum = cursor_u32(&link);
    identity.has_checksum = !link.failed;
    elf_file_build_id(binary, identity.build_id);
    return open_companion(COMPANION_DEBUG_FILE, name, &identity, out);
}

bool debug_file_has_shared(const struct elf_file *file)
{
    return elf_file_find_section(file, ".gnu_debugaltlink") ||
           elf_file_find_section(file, ".debug_sup");
}

bool debug_file_open_shared(const struct elf_file *file, struct elf_file *out)
{
    AUTO_BYTES struct bytes contents = {0};
    struct identity identity = {.is_supplement = elf_file_find_section(file, ".debug_sup")};
    const char *name;

    if (identity.is_supplement) {
        name = read_supplement_link(file, false, &contents, identity.build_id);
    } else {
        struct cursor link = read_link(file, ".gnu_debugaltlink", &contents);

        name = cursor_string(&link);
        format_id(&link, identity.build_id);
    }
    return open_companion(COMPANION_SHARED_FILE, name, &identity, out);
}

static struct error *inflate_xz(struct span packed, struct bytes *out)
{
    AUTO(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status = lzma_stream_decoder(&stream, XZ_MAX_MEMORY_BYTES, 0);

    stream.next_in = packed.data;
    stream.avail_in = packed.len;
    while (status == LZMA_OK) {
        if (out->len >= MINI_DEBUG_MAX_BYTES)
            return error_new("it inflates to more than %zu MiB", MINI_DEBUG_MAX_BYTES / MIB);
        VEC_RESERVE(out, XZ_STEP_BYTES);
        stream.next_out = out->items + out->len;
        stream.avail_out = MIN(XZ_STEP_BYTES, MINI_DEBUG_MAX_BYTES - out->len);
        status = lzma_code(&stream, LZMA_FINISH);
        out->len = stream.total_out;
    }
    return status == LZMA_STREAM_END ? NULL : error_new("it does not inflate");
}

struct error *debug_file_open_mini(const struct elf_file *binary, struct elf_file *out)
{
    const GElf_Shdr *section = elf_file_find_section(binary, ".gnu_debugdata");
    AUTO_BYTES struct bytes packed = {0};
    AUTO_BYTES struct bytes image = {0};

    if (!section)
        return NULL;
    TRY_CONTEXT(compressed_section_read(binary, section, MINI_DEBUG_MAX_BYTES, &packed)
                    ?: inflate_xz(bytes_span(&packed), &image)
                    ?: elf_file_open_image(&image, out),
                "unusable .gnu_debugdata");
    return NULL;
}
