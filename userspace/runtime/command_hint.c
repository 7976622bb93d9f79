#include "runtime/command_hint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "process/named_file.h"
#include "runtime/runtime.h"

#define SHEBANG_MAX_BYTES 256 /* as in the kernel */

/* Where a word may well be data, only a version may follow the runtime's name. */
static uint32_t hint_of_word(const char *word, bool is_program)
{
    const char *file_name = basename(word);

    for (uint32_t id = 0; id < RUNTIME_COUNT; id++) {
        size_t len = strlen(runtimes[id]->name);

        if (!strncmp(file_name, runtimes[id]->name, len) &&
            (is_program || !file_name[len + strspn(file_name + len, "0123456789.")]))
            return 1u << id;
    }
    return 0;
}

static uint32_t hint_of_shebang(const char *program)
{
    AUTO_FD int fd = named_file_open_command(program);
    char line[SHEBANG_MAX_BYTES + 1] = {0};
    uint32_t hint = 0;

    if (fd < 0 || read(fd, line, SHEBANG_MAX_BYTES) < 0 || line[0] != '#' || line[1] != '!')
        return 0;
    line[strcspn(line, "\r\n")] = '\0';
    for (char *rest = line + 2, *word; !hint && (word = strsep(&rest, " \t"));)
        hint = hint_of_word(word, true);
    return hint;
}

uint32_t command_hint_runtimes(char *const *argv)
{
    uint32_t hint = hint_of_shebang(argv[0]);

    for (size_t i = 0; !hint && argv[i]; i++)
        hint = hint_of_word(argv[i], !i);
    return hint;
}
