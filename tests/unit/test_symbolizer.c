/* Names in files that real compilers and linkers made. objdump says where each function is. */
#include <inttypes.h>

#include "naming.h"
#include "symbolize/answer_cache.h"
#include "symbolize/elf_names.h"

#define CC "gcc -O1 -fno-builtin -fno-inline -fno-toplevel-reorder -Wl,--build-id=0xABCDEF01 a.c "

static const char c_source[] =
    "int strcmp(const char *, const char *);\n"
    "int exported(int x) { return x * 3; }\n"
    "static int hidden(int x) { return x * 5; }\n"
    "int __fetch(int x) { return hidden(x) + 1; }\n"
    "int fetch(int) __attribute__((weak, alias(\"__fetch\")));\n"
    "static void *choose(void) { return hidden; }\n"
    "static int chosen(int) __attribute__((ifunc(\"choose\")));\n"
    "__attribute__((section(\".far\"))) int far(int x) { return x * 7; }\n"
    "__asm__(\".text; .globl bare; bare: nop; nop; nop; ret\");\n"
    "int main(int n, char **v) { return strcmp(v[0], v[1]) + chosen(n); }\n";

struct rig {
    struct naming naming;
    char folder[32];
    struct symbol_source source;
};

/* Returns the exit status, and in `number` the hex number that the command printed. */
static int run(const struct rig *rig, const char *command, uint64_t *number)
{
    AUTO_FREE char *line = xasprintf("cd %s && %s", rig->folder, command);
    FILE *output = popen(line, "r"); /* NOLINT(cert-env33-c,bugprone-command-processor) */
    char text[64] = "";

    assert_non_null(output);
    if (fgets(text, sizeof(text), output) && number)
        *number = strtoull(text, NULL, 16);
    return pclose(output);
}

static int start(void **state)
{
    struct rig *rig = xcalloc(1, sizeof(*rig));

    *rig =
        (struct rig){.folder = "/tmp/cbpfprof-XXXXXX", .source = {.fd = -1, .path = "/x/lib.so"}};
    naming_start(&rig->naming, NULL, NULL);
    *state = rig;
    return !mkdtemp(rig->folder);
}

static int stop(void **state)
{
    AUTO_FREE struct rig *rig = *state;

    naming_stop(&rig->naming);
    fd_close(&rig->source.fd);
    return run(rig, "rm -r \"$PWD\"", NULL);
}

static void need(const struct rig *rig, const char *tool)
{
    AUTO_FREE char *command = xasprintf("command -v %s", tool);

    if (run(rig, command, NULL)) {
        print_message("%s is not installed\n", tool);
        skip();
    }
}

static void use_file(struct rig *rig, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", rig->folder, name);

    fd_close(&rig->source.fd);
    rig->source.fd = open(path, O_RDWR | O_CLOEXEC);
    rig->source.file_id++;
}

static void build(struct rig *rig, const char *source, const char *compiler)
{
    AUTO_FREE char *command = xasprintf("cat >a.c <<'END' && %s -o a\n%s\nEND", compiler, source);

    assert_int_equal(run(rig, command, NULL), 0);
    use_file(rig, "a");
}

static uint64_t offset_of(const struct rig *rig, const char *pattern)
{
    AUTO_FREE char *command = xasprintf(
        "objdump -dF a | sed -n 's/.*<%s> (File Offset: \\(.*\\)):$/\\1/p' | head -1", pattern);
    uint64_t offset = 0;

    run(rig, command, &offset);
    assert_int_not_equal(offset, 0);
    return offset;
}

static const char *name_at(struct rig *rig, uint64_t offset)
{
    return naming_name(&rig->naming, rig->source, offset);
}

/* How many 8-byte pieces of the PLT sections have this name. */
static unsigned count_in_plt(struct rig *rig, const char *name)
{
    AUTO_ELF_FILE struct elf_file file = {0};
    AUTO_ERROR struct error *error = elf_file_open(rig->source.fd, &file);
    char section_name[ELF_NAME_MAX_BYTES];
    unsigned count = 0;

    assert_null(error);
    VEC_FOR_EACH(section, &file.sections) {
        elf_file_section_name(&file, section, section_name);
        if (!strstr(section_name, "plt") || !(section->sh_flags & SHF_EXECINSTR))
            continue;
        for (uint64_t at = 0; at < section->sh_size; at += 8)
            count += !strcmp(name_at(rig, section->sh_offset + at), name);
    }
    return count;
}

static void check_program(struct rig *rig, const char *compiler)
{
    const struct profile *profile = rig->naming.profile;

    build(rig, c_source, compiler);
    assert_string_equal(name_at(rig, offset_of(rig, "hidden") + 1), "hidden");
    assert_string_equal(name_at(rig, offset_of(rig, "_*fetch") + 1), "fetch");
    assert_string_equal(name_at(rig, offset_of(rig, "far") + 1), "far");
    assert_string_equal(name_at(rig, offset_of(rig, "bare") + 2), "bare");
    assert_string_equal(
        profile_string(profile, profile->mappings.items[rig->naming.mapping].build_id), "abcdef01");
    assert_in_range(count_in_plt(rig, "strcmp@plt"), 1, 4);
    assert_in_range(count_in_plt(rig, "chosen@plt"), 1, 4);
    assert_int_equal(rig->naming.warnings, 0);
}

static void bfd_programs_are_named(void **state)
{
    check_program(*state, CC "-pie -fPIE");
    check_program(*state, CC "-no-pie -Wl,--section-start=.far=0x900000");
    check_program(*state, CC "-fcf-protection -Wl,-z,ibtplt");
}

static void gold_programs_are_named(void **state)
{
    need(*state, "ld.gold");
    check_program(*state, CC "-fuse-ld=gold");
}

static void lld_programs_are_named(void **state)
{
    need(*state, "ld.lld");
    check_program(*state, CC "-fuse-ld=lld");
}

static void static_and_32_bit_files_are_named(void **state)
{
    struct rig *rig = *state;

    build(rig, c_source, CC "-static");
    assert_int_equal(count_in_plt(rig, "strcmp@plt"), 1);
    build(rig, c_source, CC "-m32 -shared -fPIC -nostdlib");
    assert_string_equal(name_at(rig, offset_of(rig, "hidden") + 1), "hidden");
}

static void stripped_code_never_takes_a_neighbour_s_name(void **state)
{
    static const char *const styles[] = {CC "-shared -fPIC -Wl,--hash-style=gnu",
                                         CC "-shared -fPIC -Wl,--hash-style=sysv"};
    static const uint8_t zeros[8];
    struct rig *rig = *state;

    for (size_t i = 0; i < ARRAY_LEN(styles); i++) {
        build(rig, c_source, styles[i]);

        uint64_t hidden = offset_of(rig, "hidden");
        AUTO_FREE char *unnamed = xasprintf("lib.so+0x%" PRIx64, hidden);

        assert_int_equal(run(rig, "strip a -o b", NULL), 0);
        use_file(rig, "b");
        assert_string_equal(name_at(rig, hidden), unnamed);
        assert_string_equal(name_at(rig, hidden + 2), unnamed);
        assert_memory_equal(name_at(rig, offset_of(rig, "bare") + 2), "lib.so+", 7);

        assert_int_equal(pwrite(rig->source.fd, zeros, 8, offsetof(Elf64_Ehdr, e_shoff)), 8);
        assert_int_equal(pwrite(rig->source.fd, zeros, 4, offsetof(Elf64_Ehdr, e_shnum)), 4);
        use_file(rig, "b");
        assert_string_equal(name_at(rig, hidden), unnamed);
        assert_string_equal(name_at(rig, hidden + 2), unnamed);
        assert_string_equal(name_at(rig, hidden - 1), "exported");
        assert_string_equal(name_at(rig, offset_of(rig, "far")), "far");
        assert_string_equal(name_at(rig, offset_of(rig, "main")), "main");
        assert_string_equal(name_at(rig, offset_of(rig, "_*fetch")), "fetch");
    }
}

static void a_label_names_the_function_that_it_starts_and_no_other(void **state)
{
    struct rig *rig = *state;

    build(rig,
          "__asm__(\".text; .globl bare; bare: .cfi_startproc; nop; nop; ret; .cfi_endproc;\"\n"
          "        \".cfi_startproc; nop; nop; ret; .cfi_endproc\");",
          CC "-shared -fPIC");

    uint64_t bare = offset_of(rig, "bare");
    AUTO_FREE char *unnamed = xasprintf("lib.so+0x%" PRIx64, bare + 3);

    assert_string_equal(name_at(rig, bare + 5), unnamed);
    assert_int_equal(run(rig, "strip a -o b", NULL), 0);
    use_file(rig, "b");
    assert_string_equal(name_at(rig, bare + 2), "bare");
    assert_string_equal(name_at(rig, bare + 5), unnamed);
}

static void cpp_instantiations_stay_distinct(void **state)
{
    struct rig *rig = *state;

    need(rig, "g++");
    build(rig, "template <class T> T id(T x) { return x; } int main() { return id(1) + id(2.); }",
          "g++ a.c");
    assert_string_equal(name_at(rig, offset_of(rig, "_Z2idIi.*")), "id<int>");
    assert_string_equal(name_at(rig, offset_of(rig, "_Z2idId.*")), "id<double>");
}

static void rust_functions_are_readable(void **state)
{
    struct rig *rig = *state;

    need(rig, "rustc");
    build(rig, "fn spin<T>(_: T) {} fn main() { spin(1u32) }",
          "rustc -C prefer-dynamic -C symbol-mangling-version=v0 --crate-name demo a.c");
    assert_string_equal(name_at(rig, offset_of(rig, "_R.*4spin.*")), "demo::spin::<u32>");
}

static void an_unreadable_file_warns_once_and_an_absent_one_never(void **state)
{
    struct rig *rig = *state;

    assert_string_equal(name_at(rig, 0x3a40), "lib.so+0x3a40");
    assert_int_equal(rig->naming.warnings, 0);
    build(rig, "no program", "touch a && true");
    assert_string_equal(name_at(rig, 0x10), "lib.so+0x10");
    assert_string_equal(name_at(rig, 0x20), "lib.so+0x20");
    assert_int_equal(rig->naming.warnings, 1);
}

static void a_file_with_bad_section_headers_warns_once_and_keeps_its_exports(void **state)
{
    static const uint64_t far_away = UINT64_C(1) << 40;
    struct rig *rig = *state;

    build(rig, c_source, CC "-shared -fPIC");

    uint64_t offset = offset_of(rig, "exported");

    assert_int_equal(pwrite(rig->source.fd, &far_away, 8, offsetof(Elf64_Ehdr, e_shoff)), 8);
    assert_string_equal(name_at(rig, offset), "exported");
    assert_string_equal(name_at(rig, offset + 1), "exported");
    assert_int_equal(rig->naming.warnings, 1);
}

static void thousands_of_requests_share_a_descriptor_and_the_cache(void **state)
{
    struct rig *rig = *state;

    build(rig, c_source, CC);

    uint64_t offset = offset_of(rig, "main");
    AUTO_FD int before = dup(rig->source.fd);

    for (int i = 0; i < 3000; i++)
        naming_submit(&rig->naming, rig->source, offset);

    AUTO_FD int after = dup(rig->source.fd);

    assert_in_range(after - before, 1, 2);
    naming_wait(&rig->naming);
    replace_content(rig->source.fd, "", 0);
    assert_string_equal(name_at(rig, offset), "main");
}

TEST(the_cache_evicts_the_file_used_longest_ago)
{
    static const uint64_t uses[] = {1, 2, 1, 3};
    struct answer_cache cache;

    answer_cache_init(&cache, 25 * KIB);
    for (size_t i = 0; i < ARRAY_LEN(uses); i++) {
        struct cached_file *file = answer_cache_hold(&cache, uses[i]);

        if (!file->frames.items)
            file->frames = (struct bytes){xcalloc(10 * KIB, 1), 0, 10 * KIB};
        answer_cache_release(&cache, file);
    }
    assert_non_null(u64_map_get(&cache.files, 1));
    assert_null(u64_map_get(&cache.files, 2));
    answer_cache_free(&cache);
}

/* Runs the job in this process, so that the sanitizers' reports are seen. */
static void corrupt_files_and_replies_do_no_harm(void **state)
{
    struct rig *rig = *state;
    AUTO_BYTES struct bytes image = {0};
    AUTO_VEC struct u64_list offsets = {0};
    unsigned short seed[3] = {1, 2, 3};
    unsigned answered = 0;

    build(rig, c_source, CC "-shared -fPIC -Wl,-z,noseparate-code,-z,norelro");
    assert_null(fd_read_all(rig->source.fd, MIB, &image));
    for (uint64_t offset = 0; offset < image.len; offset += 13)
        VEC_PUSH(&offsets, offset);
    for (int round = 0; round < 1000 && image.len; round++) {
        AUTO_FREE uint8_t *copy = xmemdup(image.items, image.len);
        AUTO_BYTES struct bytes reply = {0};
        struct cached_file file = {0};
        const char *warning;

        for (int i = 0; i < 60; i++)
            copy[(size_t)nrand48(seed) % image.len] = (uint8_t)nrand48(seed);
        replace_content(rig->source.fd, copy,
                        round % 10 ? image.len : (size_t)nrand48(seed) % image.len);

        AUTO_ERROR struct error *error = elf_names_job(
            &rig->source.fd, (struct span){(uint8_t *)offsets.items, offsets.len * 8}, &reply);

        if (error)
            continue;
        answered++;
        assert_true(cached_file_absorb(&file, &offsets, bytes_span(&reply), &warning));
        reply.items[(size_t)nrand48(seed) % reply.len] = (uint8_t)nrand48(seed);
        if (!cached_file_absorb(&file, &offsets, bytes_span(&reply), &warning))
            assert_int_equal(file.answers.len, offsets.len);
        free(file.build_id);
        VEC_FREE(&file.answers);
        VEC_FREE(&file.frames);
    }
    assert_in_range(answered, 500, 999);
}

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(bfd_programs_are_named),
        RIG_TEST(gold_programs_are_named),
        RIG_TEST(lld_programs_are_named),
        RIG_TEST(static_and_32_bit_files_are_named),
        RIG_TEST(stripped_code_never_takes_a_neighbour_s_name),
        RIG_TEST(a_label_names_the_function_that_it_starts_and_no_other),
        RIG_TEST(cpp_instantiations_stay_distinct),
        RIG_TEST(rust_functions_are_readable),
        RIG_TEST(an_unreadable_file_warns_once_and_an_absent_one_never),
        RIG_TEST(a_file_with_bad_section_headers_warns_once_and_keeps_its_exports),
        RIG_TEST(thousands_of_requests_share_a_descriptor_and_the_cache),
        cmocka_unit_test(the_cache_evicts_the_file_used_longest_ago),
        RIG_TEST(corrupt_files_and_replies_do_no_harm),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
