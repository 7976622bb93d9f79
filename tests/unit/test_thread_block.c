/* Finds a thread-local variable in real processes, for each way of building and loading its file.
 */
#include "checks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

#include "unwind/replay_home.h"

#include "runtime/symbols.h"
#include "runtime/thread_block.h"
#include "runtime/thread_local.h"

#define VALUE 0x1122334455667788
#define DESCRIPTORS (ARCH_HAS_LINK_REGISTER ? "-mtls-dialect=desc" : "-mtls-dialect=gnu2")
#define MODULES (ARCH_HAS_LINK_REGISTER ? "-mtls-dialect=trad" : "-mtls-dialect=gnu")

/* In a library, `before` is too large for the room that glibc keeps for libraries that are opened
 * later. */
static const char owner[] = "#include <unistd.h>\n"
                            "__thread char before[BYTES] __attribute__((aligned(64))) = {1};\n"
                            "__thread long wanted;\n"
                            "long anchor;\n"
                            "long *set(long value) { wanted = value; getpid(); return &anchor; }\n";

static const char program[] =
    "#include <dlfcn.h>\n#include <pthread.h>\n#include <stdio.h>\n#include <unistd.h>\n"
    "long *set(long);\n"
    "void *run(void *unused) {\n"
    "#ifdef OPENS\n"
    "    long *(*set)(long) = dlsym(dlopen(\"./owner.so\", RTLD_NOW), \"set\");\n"
    "#endif\n"
    "    printf(\"%x %p %p\\n\", getpid(), __builtin_thread_pointer(), set(0x1122334455667788));\n"
    "    fflush(stdout); pause(); return 0;\n"
    "}\n"
    "int main(void) { pthread_t t; alarm(60); pthread_create(&t, 0, run, 0); pause(); }\n";

static void write_source(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static bool read_target(void *memory, uint64_t address, void *out, size_t len)
{
    return target_read(memory, address, out, len);
}

static void assert_found(const char *build, const char *path)
{
    AUTO_FREE char *command = xasprintf("%s && exec ./program", build);
    FILE *output = popen(command, "r");
    char line[128] = "", *rest = line;

    assert_non_null(fgets(line, sizeof(line), output));

    struct target_memory memory = {(uint32_t)strtoull(rest, &rest, 16), .bytes_left = MIB,
                                   .reads_left = 100};
    struct replay_runtime runtime = {.read = read_target, .context = &memory};
    struct walk_home home = {.runtime = &runtime, .thread_pointer = strtoull(rest, &rest, 16)};
    struct wanted_symbol symbols[] = {{.name = "wanted"}, {.name = "anchor"}};
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_ELF_FILE struct elf_file elf = {0};
    struct thread_block block;
    struct thread_local variable;

    assert_ok(elf_file_open(fd, &elf));
    runtime_find_symbols(&elf, symbols, ARRAY_LEN(symbols));
    assert_true(target_open(&memory));

    struct runtime_target target = {NULL, strtoull(rest, NULL, 16) - symbols[1].address, &memory};
    bool is_found = thread_block_find(&elf, &block) &&
                    thread_block_locate(&block, &target, symbols[0].address, &variable) &&
                    thread_local_word(&home, &variable) == VALUE;

    target_close(&memory);
    kill((pid_t)memory.pid, SIGKILL);
    pclose(output);
    if (!is_found)
        fail_msg("not found after: %s", build);
}

static void check_compiler(const char *cc)
{
    const char *const links[] = {"-no-pie", "-pie -fPIE", "-static"};
    const char *const models[] = {MODULES, DESCRIPTORS, "-ftls-model=initial-exec"};

    write_source("owner.c", owner);
    write_source("program.c", program);
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        AUTO_FREE char *build =
            xasprintf("%s -DBYTES=21 %s program.c owner.c -o program", cc, links[i]);

        assert_found(build, "program");
    }
    for (size_t i = 0; i < ARRAY_LEN(models); i++) {
        AUTO_FREE char *library =
            xasprintf("%s -DBYTES=9001 -shared -fPIC %s owner.c -o owner.so", cc, models[i]);
        AUTO_FREE char *linked = xasprintf("%s && %s program.c ./owner.so -o program", library, cc);
        AUTO_FREE char *opened = xasprintf("%s && %s -DOPENS program.c -o program", library, cc);

        assert_found(linked, "owner.so");
        if (i + 1 < ARRAY_LEN(models))
            assert_found(opened, "owner.so");
    }
}

TEST(a_variable_is_found_with_glibc)
{
    check_compiler("gcc");
}

TEST(a_variable_is_found_with_musl)
{
    check_compiler("musl-gcc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_variable_is_found_with_glibc),
        IN_SCRATCH(a_variable_is_found_with_musl),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
