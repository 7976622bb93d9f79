/* A small JIT compiler that describes its code as GraalVM's native images do: in /tmp/perf-PID.map,
 * or in ./jitdump/jit-PID.dump or $DUMP_NAME. Its arguments are steps; a SLOT is a place for one
 * function.
 *
 *   map | dump | dump-tsc    starts that file        memfd           puts code in shared memory
 *   load SLOT NAME           describes a function    move SLOT SLOT  moves one
 *   run SLOT MS              runs one                fork            goes on in a child
 *   rerun SLOT MS            the same, from another caller
 *   text TEXT                adds to the map         gate | pause    waits: for stdin, for a drain
 */
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "workload.h"

#define CODE_START 0x200000000 /* the same in every process */
#define SLOT_BYTES 256L
#define PAGE_BYTES 4096
#define LOOP_OFFSET 4

/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const char function[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";

struct jit {
    char *code;
    FILE *map;
    FILE *dump;
    int uses_tsc;
};

#define PUT(jit, type, ...)                                                                        \
    CHECK(fwrite((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), 1, (jit)->dump) == 1)

static void put_prefix(struct jit *jit, uint32_t id, size_t body_bytes)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    PUT(jit, uint32_t, id, 16 + body_bytes);
    PUT(jit, uint64_t,
        jit->uses_tsc ? __builtin_ia32_rdtsc() : now.tv_sec * 1000000000ULL + now.tv_nsec);
}

static void map_code(struct jit *jit, int fd)
{
    int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);

    CHECK(fd < 0 || !ftruncate(fd, PAGE_BYTES));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    jit->code = mmap((void *)CODE_START, PAGE_BYTES, PROT_READ | PROT_WRITE, flags, fd, 0);
    CHECK(jit->code != MAP_FAILED);
    for (long at = 0; at < PAGE_BYTES; at += SLOT_BYTES)
        memcpy(jit->code + at, function, sizeof(function));
    CHECK(!mprotect(jit->code, PAGE_BYTES, PROT_READ | PROT_EXEC));
}

static void start_map(struct jit *jit)
{
    char path[64];

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    CHECK(!jit->map || !fclose(jit->map));
    jit->map = fopen(path, "w");
    CHECK(jit->map);
}

static void start_dump(struct jit *jit, int uses_tsc)
{
    char path[64];

    mkdir("jitdump", 0755);
    snprintf(path, sizeof(path), getenv("DUMP_NAME") ?: "jitdump/jit-%d.dump", getpid());
    CHECK(!jit->dump || !fclose(jit->dump));
    jit->dump = fopen(path, "w+");
    jit->uses_tsc = uses_tsc;
    CHECK(jit->dump);
    PUT(jit, uint32_t, 0x4a695444, 1, 40, 62, 0, getpid());
    PUT(jit, uint64_t, 0, uses_tsc);
    CHECK(mmap(NULL, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(jit->dump), 0) !=
          MAP_FAILED);
}

static uint64_t slot(const char *text)
{
    return CODE_START + SLOT_BYTES * number(text);
}

/* The prologue is line 10 of Guest.java, and the loop is line 11. */
static void load(struct jit *jit, uint64_t address, const char *name)
{
    static const char source[] = "Guest.java";

    if (jit->map)
        fprintf(jit->map, "%lx %zx %s\n", address, sizeof(function), name);
    if (!jit->dump)
        return;
    put_prefix(jit, 2, 16 + 2 * (16 + sizeof(source)));
    PUT(jit, uint64_t, address, 2);
    for (uint64_t i = 0; i < 2; i++) {
        PUT(jit, uint64_t, address + i * LOOP_OFFSET, 10 + i);
        fwrite(source, sizeof(source), 1, jit->dump);
    }
    put_prefix(jit, 0, 40 + strlen(name) + 1 + sizeof(function));
    PUT(jit, uint32_t, getpid(), getpid());
    PUT(jit, uint64_t, address, address, sizeof(function), address);
    fwrite(name, strlen(name) + 1, 1, jit->dump);
    fwrite(function, sizeof(function), 1, jit->dump);
}

static void move(struct jit *jit, uint64_t from, uint64_t to)
{
    CHECK(jit->dump);
    put_prefix(jit, 1, 48);
    PUT(jit, uint32_t, getpid(), getpid());
    PUT(jit, uint64_t, to, from, to, sizeof(function), from);
}

FRAME static void run(char *code, long ms)
{
    FOR_CPU_MS(ms)
        ((void (*)(long))code)(1000000);
}

FRAME static void rerun(char *code, long ms)
{
    run(code, ms);
}

static void go_on_in_child(void)
{
    int status;

    if (fork() > 0)
        _exit(wait(&status) < 0 || status);
}

/* Returns how many words the step has. */
static int take_step(struct jit *jit, char **words)
{
    if (!strcmp(*words, "load"))
        return load(jit, slot(words[1]), words[2]), 3;
    if (!strcmp(*words, "move"))
        return move(jit, slot(words[1]), slot(words[2])), 3;
    if (!strcmp(*words, "run"))
        return run(jit->code + SLOT_BYTES * number(words[1]), number(words[2])), 3;
    if (!strcmp(*words, "rerun"))
        return rerun(jit->code + SLOT_BYTES * number(words[1]), number(words[2])), 3;
    if (!strcmp(*words, "text") && jit->map)
        return fputs(words[1], jit->map), 2;
    if (!strcmp(*words, "map"))
        start_map(jit);
    else if (!strncmp(*words, "dump", 4))
        start_dump(jit, !strcmp(*words, "dump-tsc"));
    else if (!strcmp(*words, "memfd"))
        map_code(jit, memfd_create("code", 0));
    else if (!strcmp(*words, "fork"))
        go_on_in_child();
    else if (!strcmp(*words, "pause"))
        usleep(1100000);
    else if (!strcmp(*words, "gate"))
        gate();
    else
        CHECK(!"a known step");
    return 1;
}

int main(int argc, char **argv)
{
    struct jit jit = {0};

    map_code(&jit, -1);
    for (int i = 1; i < argc; fflush(NULL))
        i += take_step(&jit, argv + i);
    _exit(0);
}
