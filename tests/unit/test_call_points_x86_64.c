#include "checks.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/file.h"
#include "symbolize/alloc/alloc_job.h"
#include "symbolize/alloc/alloc_names.h"
#include "symbolize/alloc/call_points.h"
#include "unwind/trace/instruction.h"

#define START 0x1000
#define MEMSET (START + 0x40)
#define RBX 3

#define POINTS(function, ...)                                                                      \
    points_of(function,                                                                            \
              (struct span){(const uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})})
#define AUTO_POINTS AUTO(points_free) struct u64_map

static size_t read_code(void *context, uint64_t address, uint8_t *out, size_t len)
{
    const struct span *code = context;

    if (address - START >= code->len)
        return 0;
    len = MIN(len, code->len - (address - START));
    memcpy(out, code->data + (address - START), len);
    return len;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static enum tail_target judge_tail(void *context, uint64_t *target, bool is_slot)
{
    (void)context, (void)is_slot;
    return *target == MEMSET ? TAIL_RETURNS_FIRST_ARGUMENT : TAIL_IS_CODE;
}

static struct u64_map points_of(const char *function, struct span code)
{
    struct alloc_entry entry = alloc_name_find(function).entry;
    struct u64_map points = {0};

    entry.has_exits = entry.call != API_FREE;
    call_points_add(&(struct call_code){read_code, judge_tail, .context = &code}, START, entry,
                    &points);
    return points;
}

static void points_free(struct u64_map *points)
{
    U64_MAP_FOR_EACH(slot, points)
        free(slot->value);
    u64_map_free(points);
}

static const struct alloc_point *at(const struct u64_map *points, uint64_t offset)
{
    const struct alloc_point *point = u64_map_get(points, START + offset);

    assert_non_null(point);
    return point;
}

TEST(an_entry_moves_to_an_emulated_instruction)
{
    /* endbr64; test %rdi,%rdi; je; ret */
    AUTO_POINTS points = POINTS("free", 0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x85, 0xff, 0x74, 0, 0xc3);

    assert_int_equal(points.len, 1);
    assert_int_equal(at(&points, 7)->entry.skipped_bytes, 7);
}

TEST(an_entry_stays_before_a_change_of_its_argument_and_before_a_loop)
{
    /* sub $16,%rdi; push %rbx */
    AUTO_POINTS changed = POINTS("free", 0x48, 0x83, 0xef, 16, 0x53);
    /* nop; 1: test %rdi,%rdi; jne 1b */
    AUTO_POINTS looping = POINTS("free", 0x90, 0x48, 0x85, 0xff, 0x75, 0xfb, 0xc3);

    assert_int_equal(at(&changed, 0)->entry.call, API_FREE);
    assert_int_equal(at(&looping, 0)->entry.call, API_FREE);
}

TEST(an_exit_moves_to_the_last_branch_and_follows_the_result)
{
    /* push %rbx; jne 1f; lea 16(%rbx),%rax; pop %rbx; ret; 1: ud2 */
    AUTO_POINTS points =
        POINTS("malloc", 0x53, 0x75, 6, 0x48, 0x8d, 0x43, 16, 0x5b, 0xc3, 0x0f, 0x0b);
    const struct alloc_point *branch = at(&points, 1);

    assert_int_equal(points.len, 2);
    assert_int_equal(branch->condition, 5);
    assert_memory_equal(&branch->exits[0], (&(struct alloc_exit){ALLOC_EXIT_EARLY, RBX, 8, 16}),
                        sizeof(struct alloc_exit));
    assert_int_equal(branch->exits[1].kind, ALLOC_EXIT_NONE);
}

TEST(an_exit_stays_at_the_return_where_the_result_is_made_late)
{
    /* push %rbx; jne 1f; 1: mov (%rbx),%rax; pop %rbx; ret */
    AUTO_POINTS loaded = POINTS("malloc", 0x53, 0x75, 0, 0x48, 0x8b, 0x03, 0x5b, 0xc3);
    /* push %rbx; jne 1f; 1: mov %rbx,(%rdi); pop %rbx; ret */
    AUTO_POINTS stored = POINTS("posix_memalign", 0x53, 0x75, 0, 0x48, 0x89, 0x1f, 0x5b, 0xc3);

    assert_int_equal(at(&loaded, 7)->exits[0].kind, ALLOC_EXIT_RETURN);
    assert_int_equal(at(&stored, 7)->exits[0].kind, ALLOC_EXIT_RETURN);
}

TEST(a_jump_to_memset_returns_its_first_argument)
{
    AUTO_POINTS points = POINTS("calloc", 0x53, 0x5b, 0xeb, MEMSET - START - 4);

    assert_int_equal(at(&points, 2)->exits[0].result, arch_argument_register(0));
}

TEST(the_function_after_a_call_that_never_returns_gets_no_point)
{
    /* push %rbx; call abort; then another function: push %rbp; pop %rbp; ret */
    AUTO_POINTS points = POINTS("malloc", 0x53, 0xe8, 0, 1, 0, 0, 0x55, 0x5d, 0xc3);

    assert_int_equal(points.len, 1);
}

/* The first two are followed by data that reads as `pop %rbx; ret`. The end of one is known from
 * its symbol, and that of the other from its FDE. The third has those instructions itself. */
__asm__(".pushsection .text\n"
        ".type mi_malloc, @function\n"
        "mi_malloc: push %rbx; call *%rsi\n"
        ".size mi_malloc, . - mi_malloc\n"
        ".ascii \"\\x5b\\xc3TEXT\"\n"
        ".type mi_zalloc, @function\n"
        "mi_zalloc: .cfi_startproc; push %rbx; call *%rsi; .cfi_endproc\n"
        ".ascii \"\\x5b\\xc3TEXT\"\n"
        ".type mi_new, @function\n"
        "mi_new: push %rbx; call *%rsi; pop %rbx; ret\n"
        ".ascii \"MARK\"\n"
        ".popsection");

TEST(data_after_a_call_that_never_returns_gets_no_point)
{
    AUTO_FD int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    AUTO_BYTES struct bytes reply = {0};
    size_t marked_count = 0;

    assert_null(alloc_job(&fd, (struct span){0}, &reply));
    for (size_t i = sizeof(uint32_t); i < reply.len; i += sizeof(struct placed_point)) {
        struct placed_point placed;
        char after[5] = "";

        memcpy(&placed, reply.items + i, sizeof(placed));
        assert_int_equal(pread(fd, after, 4, (off_t)placed.offset + 1), 4);
        assert_string_not_equal(after, "TEXT");
        marked_count += !strcmp(after, "MARK");
    }
    assert_int_equal(marked_count, 1);
}

TEST(exits_in_random_bytes_lie_on_returns_and_branches)
{
    uint64_t seed = 1;
    uint8_t bytes[96];

    for (int round = 0; round < 3000; round++) {
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = (uint8_t)random_next(&seed);

        struct span code = {bytes, sizeof(bytes)};
        AUTO_POINTS points = points_of("malloc", code);

        U64_MAP_FOR_EACH(slot, &points) {
            const struct alloc_point *point = slot->value;
            enum flow flow = instruction_decode(code, slot->key - START).flow;

            assert_in_range(slot->key, START, START + sizeof(bytes) - 1);
            if (point->exits[0].kind == ALLOC_EXIT_RETURN)
                assert_int_equal(flow, FLOW_RETURN);
            if (point->exits[1].kind != ALLOC_EXIT_NONE)
                assert_int_equal(flow, FLOW_BRANCH);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_entry_moves_to_an_emulated_instruction),
        cmocka_unit_test(an_entry_stays_before_a_change_of_its_argument_and_before_a_loop),
        cmocka_unit_test(an_exit_moves_to_the_last_branch_and_follows_the_result),
        cmocka_unit_test(an_exit_stays_at_the_return_where_the_result_is_made_late),
        cmocka_unit_test(a_jump_to_memset_returns_its_first_argument),
        cmocka_unit_test(the_function_after_a_call_that_never_returns_gets_no_point),
        cmocka_unit_test(data_after_a_call_that_never_returns_gets_no_point),
        cmocka_unit_test(exits_in_random_bytes_lie_on_returns_and_branches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
