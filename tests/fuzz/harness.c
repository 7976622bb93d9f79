#include "harness.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/file.h"

#define INPUT_MAX_CPU_SECONDS 20
#define PROGRESS_CPU_SECONDS 10

/* libFuzzer's entry points take no context. */
static volatile sig_atomic_t cpu_seconds;
static volatile sig_atomic_t input_cpu_seconds;
static long budget_cpu_seconds;
static const char *seed_folder;
static const char *fixture_folder;

unsigned fuzz_choose(struct span *input, unsigned count)
{
    if (!input->len)
        return 0;
    input->len--;
    return *input->data++ % count;
}

char *fuzz_text(struct span input)
{
    char *text = xcalloc(input.len + 1, 1);

    if (input.len)
        memcpy(text, input.data, input.len);
    return text;
}

char *fuzz_next_text(struct span *input)
{
    const uint8_t *end = input->len ? memchr(input->data, '\f', input->len) : NULL;
    size_t len = end ? (size_t)(end - input->data) : input->len;
    char *text = fuzz_text((struct span){input->data, len});

    *input = end ? (struct span){end + 1, input->len - len - 1} : (struct span){0};
    return text;
}

void fuzz_fill(int fd, struct span content)
{
    REQUIRE(!content.len || pwrite(fd, content.data, content.len, 0) == (ssize_t)content.len);
    REQUIRE(!ftruncate(fd, (off_t)content.len) && !lseek(fd, 0, SEEK_SET));
}

static int memory_fd(void)
{
    static int fd = -1;

    if (fd < 0)
        fd = memfd_create("input", MFD_CLOEXEC);
    return fd;
}

int fuzz_file(struct span content)
{
    fuzz_fill(memory_fd(), content);
    return memory_fd();
}

const char *fuzz_file_path(void)
{
    static char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", memory_fd());
    return path;
}

const char *fuzz_scratch(void)
{
    static char *folder;

    if (!folder) {
        folder = xasprintf("%s/cbpfprof-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        REQUIRE(mkdtemp(folder));
    }
    return folder;
}

void fuzz_scratch_write(const char *name, struct span content)
{
    AUTO_FREE char *path = xasprintf("%s/%s", fuzz_scratch(), name);
    AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0) {
        for (char *slash = path + strlen(fuzz_scratch()); (slash = strchr(slash + 1, '/'));) {
            *slash = '\0';
            mkdir(path, 0755);
            *slash = '/';
        }
        fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    }
    fuzz_fill(fd, content);
}

void seed_write(struct span seed)
{
    static unsigned count;
    AUTO_FREE char *path = xasprintf("%s/%04u", seed_folder, count++);
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

    fuzz_fill(fd, seed);
}

void seed_write_choice(unsigned choice, struct span rest)
{
    AUTO_BYTES struct bytes seed = {0};

    VEC_PUSH(&seed, (uint8_t)choice);
    VEC_APPEND(&seed, rest.data, rest.len);
    seed_write(bytes_span(&seed));
}

void seed_each_fixture(const char *pattern, void (*take)(const char *path, struct span content))
{
    AUTO_FREE char *whole = xasprintf("%s/%s", fixture_folder, pattern);
    glob_t found = {0};

    glob(whole, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_BYTES struct bytes content = {0};

        REQUIRE_OK(file_read(found.gl_pathv[i], 64 * MIB, &content));
        take(found.gl_pathv[i], bytes_span(&content));
    }
    globfree(&found);
}

/* libFuzzer's own limits count wall time, which says little on a loaded machine. */
static void on_cpu_second(int signal)
{
    static const char line[] = "SUMMARY: one input took too much CPU time\n";

    (void)signal;
    cpu_seconds++;
    if (++input_cpu_seconds > INPUT_MAX_CPU_SECONDS && write(STDERR_FILENO, line, sizeof(line) - 1))
        abort();
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *budget = getenv("FUZZ_SECONDS");

    signal(SIGPIPE, SIG_IGN);
    if (*argc == 4 && !strcmp((*argv)[1], "--make-seeds")) {
        fixture_folder = (*argv)[2];
        seed_folder = (*argv)[3];
        fuzz_make_seeds();
        exit(0);
    }
    budget_cpu_seconds = budget ? strtol(budget, NULL, 10) : 0;
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_cpu_second, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{.tv_sec = 1}, {.tv_sec = 1}}, NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static int told_cpu_seconds;

    input_cpu_seconds = 0;
    fuzz_one((struct span){data, len});

    int seconds = cpu_seconds;
    bool is_over = budget_cpu_seconds && seconds >= budget_cpu_seconds;

    if (is_over || seconds >= told_cpu_seconds + PROGRESS_CPU_SECONDS)
        fprintf(stderr, "cpu_seconds: %d\n", told_cpu_seconds = seconds);
    /* libFuzzer then prints its figures, and exits with 0. */
    if (is_over)
        raise(SIGUSR1);
    return 0;
}
