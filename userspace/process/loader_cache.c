#include "process/loader_cache.h"

#include <ctype.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"

#define MAGIC "glibc-ld.so.cache1.1"
#define HEADER_BYTES 48
#define CACHE_MAX_BYTES (16 * MIB)

#ifdef __aarch64__
#define HOST_FLAGS 0x0a03
#else
#define HOST_FLAGS 0x0303
#endif

static bool has_stem(const char *file_name, const char *stem)
{
    if (!text_starts_with(file_name, stem) || !strstr(file_name, ".so"))
        return false;

    const char *rest = file_name + strlen(stem);

    return !*rest || text_starts_with(rest, ".so") ||
           ((*rest == '-' || *rest == '.') && isdigit((unsigned char)rest[1]));
}

bool library_has_name(const char *file_name, const char *name)
{
    return has_stem(file_name, name) ||
           (text_starts_with(file_name, "lib") && has_stem(file_name + strlen("lib"), name));
}

static const char *string_at(struct cursor cache, uint32_t offset)
{
    cursor_seek(&cache, offset);
    return strnlen((const char *)cache.data + cache.position, 4 * KIB) < 4 * KIB
               ? cursor_string(&cache)
               : "";
}

char *loader_cache_find(int root_fd, const char *name)
{
    AUTO_FD int fd = file_open_regular(root_fd, "/etc/ld.so.cache");
    AUTO_BYTES struct bytes bytes = {0};
    AUTO_ERROR struct error *unread = fd < 0 ? NULL : fd_read_all(fd, CACHE_MAX_BYTES, &bytes);

    if (unread || !bytes.len)
        return NULL;

    /* Before glibc 2.32 a table in an older format comes first. */
    const uint8_t *start = memmem(bytes.items, bytes.len, MAGIC, strlen(MAGIC));

    if (!start)
        return NULL;

    struct cursor cache =
        cursor_over((struct span){start, bytes.len - (size_t)(start - bytes.items)});

    cursor_seek(&cache, strlen(MAGIC));

    uint32_t count = cursor_u32(&cache);

    for (cursor_seek(&cache, HEADER_BYTES); count && !cache.failed; count--) {
        struct {
            uint32_t flags, key, path, os_version;
            uint64_t hardware;
        } entry;

        cursor_read(&cache, &entry, sizeof(entry));
        if (entry.flags == HOST_FLAGS && library_has_name(string_at(cache, entry.key), name))
            return xstrdup(string_at(cache, entry.path));
    }
    return NULL;
}
