#include <linux/bpf.h>
#include <sys/syscall.h>

#include "naming.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define MODULE UINT64_C(0xffffffffc0000000)

#define KERNEL_PROPER                                                                              \
    "0000000000000000 A fixed_percpu_data\n"                                                       \
    "ffffffff81000000 T _stext\n"                                                                  \
    "ffffffff81000000 t startup_code\n"                                                            \
    "ffffffff81000100 T __sched_text_start\n"                                                      \
    "ffffffff81000100 t __schedule_with_a_long_name\n"                                             \
    "ffffffff81000200 T __memcpy\n"                                                                \
    "ffffffff81000200 T memcpy\n"                                                                  \
    "ffffffff81000300 T _etext\n"                                                                  \
    "ffffffff82000000 D some_data\n"

static const struct symbol_source kernel = {.kind = SYMBOL_SOURCE_KERNEL, .fd = -1};

struct fake_kernel {
    struct naming naming;
    int fds[2];
    char paths[2][32];
};

static int start(void **state)
{
    struct fake_kernel *fake = xcalloc(1, sizeof(*fake));

    for (size_t i = 0; i < 2; i++) {
        fake->fds[i] = memfd_create("proc", MFD_CLOEXEC);
        snprintf(fake->paths[i], sizeof(fake->paths[i]), "/proc/self/fd/%d", fake->fds[i]);
    }
    naming_start(&fake->naming, fake->paths[0], fake->paths[1]);
    *state = fake;
    return 0;
}

static int stop(void **state)
{
    AUTO_FREE struct fake_kernel *fake = *state;

    naming_stop(&fake->naming);
    close(fake->fds[0]);
    close(fake->fds[1]);
    return 0;
}

static struct naming *show(void **state, const char *kallsyms, const char *modules)
{
    struct fake_kernel *fake = *state;

    replace_content(fake->fds[0], kallsyms, strlen(kallsyms));
    replace_content(fake->fds[1], modules, strlen(modules));
    return &fake->naming;
}

static void names_end_with_the_kernel_s_text(void **state)
{
    struct naming *naming = show(state, KERNEL_PROPER, "");

    assert_string_equal(naming_name(naming, kernel, TEXT + 0xff), "startup_code");
    assert_string_equal(naming_name(naming, kernel, TEXT + 0x100), "__schedule_with_a_long_name");
    assert_string_equal(naming_name(naming, kernel, TEXT + 0x2ff), "memcpy");
    assert_int_equal(naming->profile->mappings.items[naming->mapping].start, TEXT);
    assert_string_equal(naming_name(naming, kernel, TEXT + 0x300),
                        "[kernel.kallsyms]+0xffffffff81000300");
    assert_string_equal(naming_name(naming, kernel, TEXT - 1),
                        "[kernel.kallsyms]+0xffffffff80ffffff");
    assert_int_equal(naming->profile->mappings.items[naming->mapping].start, TEXT - 1);
}

static void a_known_function_needs_no_second_reading(void **state)
{
    assert_string_equal(naming_name(show(state, KERNEL_PROPER, ""), kernel, TEXT + 0x210),
                        "memcpy");
    assert_string_equal(naming_name(show(state, "", ""), kernel, TEXT + 0x220), "memcpy");
}

static void modules_are_found_late_bounded_and_never_stale(void **state)
{
    struct naming *naming = show(state, KERNEL_PROPER, "");

    assert_string_equal(naming_name(naming, kernel, MODULE + 0x90),
                        "[kernel.kallsyms]+0xffffffffc0000090");
    show(state,
         KERNEL_PROPER "ffffffffc0000080 t one_b\t[one]\nffffffffc0000000 t one_a\t[one]\n"
                       "ffffffffc0000080 t $x\t[one]\nffffffffc0000088 t $d\t[one]\n"
                       "ffffffffc0009000 t bpf_prog_of_unknown_length\t[bpf]\n",
         "one 4096 0 - Live 0xffffffffc0000000 (O)\n");
    assert_string_equal(naming_name(naming, kernel, MODULE + 0x90), "one_b");
    assert_string_equal(naming_name(naming, kernel, MODULE + 0x7f), "one_a");
    assert_string_equal(naming_name(naming, kernel, MODULE + 0x1000),
                        "[kernel.kallsyms]+0xffffffffc0001000");
    assert_string_equal(naming_name(naming, kernel, MODULE + 0x9900),
                        "[kernel.kallsyms]+0xffffffffc0009900");
    show(state, KERNEL_PROPER "ffffffffc0000000 t two_a\t[two]\n",
         "two 4096 0 - Live 0xffffffffc0000000\n");
    assert_string_equal(naming_name(naming, kernel, MODULE + 0x90), "two_a");
}

static void hidden_addresses_give_one_warning_and_leak_nothing(void **state)
{
    struct naming *naming = show(state, "0000000000000000 T _stext\n0000000000000000 T work\n", "");

    assert_string_equal(naming_name(naming, kernel, TEXT + 1), "[kernel]");
    assert_string_equal(naming_name(naming, kernel, TEXT + 2), "[kernel]");
    assert_int_equal(naming->warnings, 1);
    assert_non_null(strstr(naming->last_warning, "sysctl kernel.kptr_restrict"));
    VEC_FOR_EACH(location, &naming->profile->locations) {
        assert_int_equal(location->address, 0);
        assert_int_equal(naming->profile->mappings.items[location->mapping].start, 0);
    }
}

/* 0 where it is absent or hidden. */
static uint64_t real_address(const char *name)
{
    AUTO_FREE char *pattern = xasprintf("%s\n", name);
    FILE *file = fopen("/proc/kallsyms", "re");
    uint64_t address = 0;
    char line[1024];

    while (file && !address && fgets(line, sizeof(line), file)) {
        if (strstr(line, pattern))
            address = strtoull(line, NULL, 16);
    }
    if (file)
        fclose(file);
    if (!address) {
        print_message("/proc/kallsyms does not show where %s is\n", name);
        skip();
    }
    return address;
}

TEST(the_running_kernel_is_named)
{
    uint64_t address = real_address(" vfs_read");
    struct naming naming;

    naming_start(&naming, NULL, NULL);
    assert_string_equal(naming_name(&naming, kernel, address + 5), "vfs_read");
    naming_stop(&naming);
}

TEST(a_bpf_program_is_named_to_its_end_and_while_it_lives)
{
    static const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                           {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load;
    struct naming naming;
    char tagged[32];

    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (uintptr_t)code;
    load.insn_cnt = ARRAY_LEN(code);
    load.license = (uintptr_t) "GPL";
    snprintf(load.prog_name, sizeof(load.prog_name), "named%d", getpid());
    snprintf(tagged, sizeof(tagged), "_%s\t[bpf]", load.prog_name);

    int program = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));

    if (program < 0) {
        print_message("cannot load a BPF program\n");
        skip();
    }

    uint64_t address = real_address(tagged);

    naming_start(&naming, NULL, NULL);
    assert_non_null(strstr(naming_name(&naming, kernel, address + 4), load.prog_name));
    assert_null(strstr(naming_name(&naming, kernel, address + 200), load.prog_name));
    close(program);
    assert_null(strstr(naming_name(&naming, kernel, address + 4), load.prog_name));
    naming_stop(&naming);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(names_end_with_the_kernel_s_text, start, stop),
        cmocka_unit_test_setup_teardown(a_known_function_needs_no_second_reading, start, stop),
        cmocka_unit_test_setup_teardown(modules_are_found_late_bounded_and_never_stale, start,
                                        stop),
        cmocka_unit_test_setup_teardown(hidden_addresses_give_one_warning_and_leak_nothing, start,
                                        stop),
        cmocka_unit_test(the_running_kernel_is_named),
        cmocka_unit_test(a_bpf_program_is_named_to_its_end_and_while_it_lives),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
