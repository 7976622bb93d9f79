#include "checks.h"

#include <elf.h>

#include "symbolize/code/code_reply.h"
#include "worker/wire.h"

static void put_head(struct bytes *reply)
{
    wire_put_string(reply, "abcd");
    wire_put_u32(reply, EM_X86_64);
}

static void put_function(struct bytes *reply, uint64_t offset, uint64_t address, const char *code)
{
    wire_put_u64(reply, offset);
    wire_put_u64(reply, address);
    wire_put_u32(reply, (uint32_t)strlen(code));
    VEC_APPEND(reply, code, strlen(code));
}

static bool is_taken(uint64_t offset, uint64_t address, const char *code, size_t count)
{
    AUTO_BYTES struct bytes reply = {0};

    put_head(&reply);
    while (count--)
        put_function(&reply, offset, address, code);
    return code_reply_parse(bytes_span(&reply), &(struct code_reply){0});
}

TEST(a_reply_is_read_whole_or_not_at_all)
{
    AUTO_BYTES struct bytes reply = {0};
    struct code_reply code;

    put_head(&reply);

    size_t head_len = reply.len;

    put_function(&reply, 0x1000, 0x401000, "\x90\xc3");
    for (size_t len = 0; len < reply.len; len++)
        assert_int_equal(code_reply_parse((struct span){reply.items, len}, &code), len == head_len);
    assert_true(code_reply_parse(bytes_span(&reply), &code));
    assert_string_equal(code.build_id, "abcd");
    assert_int_equal(code.machine, EM_X86_64);
    assert_int_equal(code.function_count, 1);
    assert_int_equal(code.functions[0].file_offset, 0x1000);
    assert_int_equal(code.functions[0].address, 0x401000);
    assert_int_equal(code.functions[0].bytes.len, 2);
    assert_memory_equal(code.functions[0].bytes.data, "\x90\xc3", 2);
}

TEST(code_that_wraps_or_is_empty_is_refused)
{
    assert_true(is_taken(UINT64_MAX - 2, UINT64_MAX - 2, "ab", 1));
    assert_false(is_taken(UINT64_MAX - 1, 0, "ab", 1));
    assert_false(is_taken(0, UINT64_MAX - 1, "ab", 1));
    assert_false(is_taken(1, 1, "", 1));
}

TEST(more_functions_than_the_job_sends_are_refused)
{
    assert_true(is_taken(0, 0, "a", CODE_MAX_FUNCTIONS));
    assert_false(is_taken(0, 0, "a", CODE_MAX_FUNCTIONS + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_is_read_whole_or_not_at_all),
        cmocka_unit_test(code_that_wraps_or_is_empty_is_refused),
        cmocka_unit_test(more_functions_than_the_job_sends_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
