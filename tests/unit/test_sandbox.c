/* This program's names job is a fault injector, which the linker takes in place of the real one. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "debuginfo/companions.h"
#include "naming.h"
#include "symbolize/elf_names.h"
#include "symbolize/named_frames.h"
#include "worker/sandbox.h"
#include "worker/wire.h"

enum {
    TRY_FORBIDDEN_CALLS,
    CRASH_ON_DEBUG_FILE,
    CRASH
};

#define REFUSED(call) ((call) == -1 && errno == EPERM)

static bool is_confined(void)
{
    char *const nothing[] = {NULL};
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

    return REFUSED(open("/proc/self/exe", O_RDONLY)) && REFUSED(socket(AF_UNIX, SOCK_STREAM, 0)) &&
           REFUSED(execve("", nothing, nothing)) && REFUSED(unlink("")) &&
           mmap(NULL, KIB, PROT_READ | PROT_EXEC, flags, -1, 0) == MAP_FAILED &&
           mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED &&
           mmap(NULL, 2 * SANDBOX_MEMORY_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED;
}

static bool accept_any(int fd, void *context)
{
    (void)fd, (void)context;
    return true;
}

struct error *elf_names_job(const int *fds, struct span input, struct bytes *reply)
{
    struct cursor offsets = cursor_over(input);
    uint64_t fault = cursor_u64(&offsets);
    struct companion_query query = {COMPANION_SHARED_FILE, "", "/proc/self/exe"};

    (void)fds;
    if (fault != TRY_FORBIDDEN_CALLS &&
        (companion_open(&query, accept_any, NULL) >= 0 || fault == CRASH))
        _exit(EXIT_FAILURE);
    wire_put_string(reply, "");
    wire_put_string(reply, "");
    wire_put_u64(reply, 0);
    VEC_PUSH(reply, 0);
    named_frames_put_symbol(reply, is_confined() ? "confined" : "free", "");
    return NULL;
}

static void expect(uint64_t fault, const char *name, const char *blamed)
{
    AUTO_FD int fd = memfd_create("binary", 0);
    struct symbol_source source = {.file_id = 1, .fd = fd, .path = "/binary"};
    struct naming naming;

    naming_start(&naming, NULL, NULL);
    for (int round = 0; round < 2; round++)
        assert_string_equal(naming_name(&naming, source, fault), name);
    assert_int_equal(naming.warnings, blamed != NULL);
    assert_true(!blamed || strstr(naming.last_warning, blamed));
    naming_stop(&naming);
}

static void a_job_gets_no_file_socket_program_or_huge_memory(void **state)
{
    (void)state;
    expect(TRY_FORBIDDEN_CALLS, "confined", NULL);
}

static void a_fatal_debug_file_leaves_the_binarys_own_names(void **state)
{
    (void)state;
    expect(CRASH_ON_DEBUG_FILE, "confined", "/proc/self/exe");
}

static void a_fatal_binary_is_blamed_in_place_of_its_debug_file(void **state)
{
    (void)state;
    expect(CRASH, "binary+0x2", "/binary");
}

/* It shares an object file with the job that this test replaces, so it has to be replaced too. */
struct error *elf_symbols_job(const int *fds, struct span input, struct bytes *reply)
{
    return elf_names_job(fds, input, reply);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_gets_no_file_socket_program_or_huge_memory),
        cmocka_unit_test(a_fatal_debug_file_leaves_the_binarys_own_names),
        cmocka_unit_test(a_fatal_binary_is_blamed_in_place_of_its_debug_file),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
