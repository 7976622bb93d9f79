#include "checks.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/text.h"
#include "runtime/memory.h"

#define PAGE 4096

static struct target_memory ourselves(void)
{
    struct target_memory memory = {.pid = (uint32_t)getpid(), .bytes_left = MIB, .reads_left = 100};

    assert_true(target_open(&memory));
    return memory;
}

TEST(a_read_past_either_budget_fails)
{
    uint64_t value = 7;
    struct target_memory few_bytes = ourselves(), few_reads = ourselves();

    few_bytes.bytes_left = 12;
    assert_int_equal(target_u64(&few_bytes, (uintptr_t)&value), 7);
    assert_int_equal(target_u64(&few_bytes, (uintptr_t)&value), 0);
    assert_int_equal(target_u32(&few_bytes, (uintptr_t)&value), 7);
    few_reads.reads_left = 1;
    assert_int_equal(target_u32(&few_reads, (uintptr_t)&value), 7);
    assert_int_equal(target_u32(&few_reads, (uintptr_t)&value), 0);
}

TEST(a_string_may_end_with_its_mapping_but_not_leave_it)
{
    struct target_memory memory = ourselves();
    char *page = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *text = page + PAGE - sizeof("last");
    char out[64];

    assert_int_equal(munmap(page + PAGE, PAGE), 0);
    memcpy(text, "last", sizeof("last"));
    assert_true(target_string(&memory, (uintptr_t)text, out, sizeof(out)));
    assert_string_equal(out, "last");
    assert_true(target_string(&memory, (uintptr_t)text, out, 3));
    assert_string_equal(out, "la");
    assert_false(target_read(&memory, (uintptr_t)text, out, 8));
    page[PAGE - 1] = '!';
    assert_false(target_string(&memory, (uintptr_t)text, out, sizeof(out)));
    munmap(page, 2 * PAGE);
}

static void assert_text(const void *units, size_t count, size_t width, size_t size,
                        const char *expected)
{
    struct target_memory memory = ourselves();
    AUTO_FREE char *out = xcalloc(size, 1);

    assert_true(target_text(&memory, (uintptr_t)units, count, width, out, size));
    assert_string_equal(out, expected);
}

TEST(text_of_each_width_becomes_utf8_and_is_cut_between_characters)
{
    assert_text("caf\xe9", 4, 1, 16, "café");
    assert_text("caf\xe9", 4, 1, 5, "caf");
    assert_text(u"名😀", 3, 2, 16, "名😀");
    assert_text(u"名😀", 2, 2, 16, "名\uFFFD");
    assert_text(U"a😀", 2, 4, 16, "a😀");
    assert_text((uint32_t[]){0, 0x110000}, 2, 4, 16, "\uFFFD\uFFFD");
}

TEST(garbage_of_any_length_gives_valid_text)
{
    uint64_t seed = 1, garbage[64];

    for (int round = 0; round < 300; round++) {
        struct target_memory memory = ourselves();
        size_t size = 1 + random_next(&seed) % 100;
        AUTO_FREE char *out = xcalloc(size, 1);

        for (size_t i = 0; i < ARRAY_LEN(garbage); i++)
            garbage[i] = random_next(&seed) & (round & 4 ? UINT64_MAX : 0x000fdfff000fdfff);
        assert_true(target_text(&memory, (uintptr_t)garbage, SIZE_MAX, 1u << round % 3, out, size));
        assert_true(text_is_utf8(out, strlen(out)));
    }
}

TEST(memory_ends_when_its_process_runs_another_program)
{
    int to_child[2] = {0}, from_child[2] = {0};
    char byte;

    assert_int_equal(pipe(to_child) || pipe(from_child), 0);

    pid_t child = fork();

    if (!child) {
        dup2(to_child[0], STDIN_FILENO);
        dup2(from_child[1], STDOUT_FILENO);
        close(to_child[1]);
        if (read(STDIN_FILENO, &byte, 1) == 1)
            execlp("cat", "cat", NULL);
        _exit(1);
    }

    AUTO(target_close) struct target_memory memory = {.pid = (uint32_t)child};

    assert_true(target_open(&memory));
    assert_true(target_is_alive(&memory));
    assert_int_equal(write(to_child[1], "ab", 2), 2);
    assert_int_equal(read(from_child[0], &byte, 1), 1);
    assert_false(target_is_alive(&memory));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_past_either_budget_fails),
        cmocka_unit_test(a_string_may_end_with_its_mapping_but_not_leave_it),
        cmocka_unit_test(text_of_each_width_becomes_utf8_and_is_cut_between_characters),
        cmocka_unit_test(garbage_of_any_length_gives_valid_text),
        cmocka_unit_test(memory_ends_when_its_process_runs_another_program),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
