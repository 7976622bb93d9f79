/* Runs the worker's naming job on the file offsets on stdin, and prints for each one line of
 * tab-separated frames: symbol, file:line:column, start line. Warnings go to stderr. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/cursor.h"
#include "base/file.h"
#include "debuginfo/companions.h"
#include "symbolize/elf_names.h"

static char *binary_path;

int companion_open(const struct companion_query *query, bool (*matches)(int fd, void *context),
                   void *context)
{
    const char *id = query->build_id[0] ? query->build_id : "00";
    AUTO_FREE char *by_id = xasprintf("/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2);
    AUTO_FREE char *package = xasprintf("%s.dwp", binary_path);
    const char *paths[] = {by_id, query->name, package};

    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        AUTO_FD int fd = open(paths[i], O_RDONLY);

        if (fd >= 0 && matches(fd, context))
            return TAKE_FD(fd);
    }
    return -1;
}

static void print_frames(struct cursor *reply)
{
    for (unsigned left = cursor_u8(reply); left > 0; left--) {
        cursor_string(reply);
        printf("%s\t", cursor_string(reply));
        printf("%s:", cursor_string(reply));
        printf("%u:", cursor_u32(reply));
        printf("%u\t", cursor_u32(reply));
        cursor_u32(reply); /* the discriminator */
        printf("%u\t", cursor_u32(reply));
    }
    putchar('\n');
}

static size_t print_reply(struct cursor reply)
{
    struct cursor previous = {0};
    size_t count = 0;

    cursor_string(&reply);
    fputs(cursor_string(&reply), stderr);
    for (; cursor_left(&reply); count++) {
        struct cursor again = previous;

        cursor_u64(&reply);
        if (cursor_u8(&reply)) {
            print_frames(&again);
        } else {
            previous = reply;
            print_frames(&reply);
        }
    }
    return count;
}

int main(int argc, char **argv)
{
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    AUTO_VEC VEC(uint64_t) offsets = {0};
    char line[32];

    if (fd < 0) {
        fprintf(stderr, "usage: %s ELF-FILE <SORTED-OFFSETS\n", argv[0]);
        return EXIT_FAILURE;
    }
    binary_path = argv[1];
    while (fgets(line, sizeof(line), stdin))
        VEC_PUSH(&offsets, strtoull(line, NULL, 0));
    for (size_t done = 0; done < offsets.len;) {
        AUTO_BYTES struct bytes reply = {0};
        struct span input = {(const uint8_t *)(offsets.items + done),
                             MIN(offsets.len - done, ELF_NAMES_MAX_OFFSETS) * sizeof(uint64_t)};
        AUTO_ERROR struct error *failure = elf_names_job(&fd, input, &reply);

        if (failure) {
            fprintf(stderr, "%s\n", failure->message);
            return EXIT_FAILURE;
        }
        done += print_reply(cursor_over(bytes_span(&reply)));
    }
    return EXIT_SUCCESS;
}
