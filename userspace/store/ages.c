#include "store/ages.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "base/boot_id.h"
#include "base/file.h"

#define AGES_NAME "ages"
#define DRAFT_NAME "ages.new"
#define AGES_MAX_BYTES (64 * MIB)

int64_t ages_uptime_s(void)
{
    struct sysinfo system = {0};

    sysinfo(&system);
    return system.uptime;
}

static bool read_ages(int folder_fd, struct bytes *out)
{
    AUTO_FD int fd = file_open_regular(folder_fd, AGES_NAME);
    AUTO_ERROR struct error *unread = fd_read_all(fd, AGES_MAX_BYTES, out);

    return !unread;
}

static bool is_of_this_boot(const char *text)
{
    AUTO_FREE char *boot_id = boot_id_read();

    return strlen(boot_id) == BOOT_ID_LEN && !strncmp(text, boot_id, BOOT_ID_LEN);
}

/* Sums of these cannot overflow. */
static int64_t read_seconds(char **at)
{
    uint64_t seconds = strtoull(*at, at, 10);

    return seconds > INT64_MAX / 4 ? 0 : (int64_t)seconds;
}

/* A time namespace can shift the uptime, so the wall clock has to agree. */
static int64_t seconds_since_saved(char *text)
{
    if (!is_of_this_boot(text))
        return 0;
    text += BOOT_ID_LEN;

    int64_t by_uptime = ages_uptime_s() - read_seconds(&text);
    int64_t by_wall_clock = time(NULL) - read_seconds(&text);

    return MAX(0, MIN(by_uptime, by_wall_clock));
}

void ages_load(int folder_fd, struct segment_files *files)
{
    AUTO_BYTES struct bytes text = {0};
    int64_t now_s = ages_uptime_s();

    VEC_FOR_EACH(file, files)
        file->written_s = now_s;
    if (!read_ages(folder_fd, &text))
        return;

    char *at = (char *)text.items;
    int64_t saved_s = now_s - seconds_since_saved(at);

    for (size_t i = 0; (at = strchr(at, '\n'));) {
        uint64_t sequence = strtoull(++at, NULL, 10);

        while (i < files->len && files->items[i].sequence < sequence)
            i++;
        if (i == files->len)
            return;

        struct segment_name name = segment_file_name(&files->items[i]);

        if (!strncmp(at, name.text, strlen(name.text))) {
            at += strlen(name.text);
            files->items[i].written_s = saved_s - read_seconds(&at);
        }
    }
}

static void append_line(struct bytes *text, char *line)
{
    VEC_APPEND(text, line, strlen(line));
    free(line);
}

void ages_save(int folder_fd, const struct segment_files *files)
{
    AUTO_FREE char *boot_id = boot_id_read();
    AUTO_BYTES struct bytes text = {0};
    int64_t now_s = ages_uptime_s();

    append_line(&text, xasprintf("%s %" PRId64 " %jd\n", boot_id, now_s, (intmax_t)time(NULL)));
    VEC_FOR_EACH(file, files) {
        struct segment_name name = segment_file_name(file);

        append_line(&text, xasprintf("%s %" PRId64 "\n", name.text, now_s - file->written_s));
    }
    unlinkat(folder_fd, DRAFT_NAME, 0);

    AUTO_FD int fd = openat(folder_fd, DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    AUTO_ERROR struct error *unwritten = fd_write_all(fd, text.items, text.len);

    fchmod(fd, SEGMENT_MODE);
    if (unwritten || renameat(folder_fd, DRAFT_NAME, folder_fd, AGES_NAME))
        unlinkat(folder_fd, DRAFT_NAME, 0);
}

bool ages_are_of_this_boot(const char *folder)
{
    AUTO_FD int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BYTES struct bytes text = {0};

    return read_ages(folder_fd, &text) && is_of_this_boot((const char *)text.items);
}
