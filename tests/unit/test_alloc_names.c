#include "checks.h"

#include "arch/arch.h"
#include "symbolize/alloc/alloc_names.h"

static enum alloc_call call_of(const char *symbol)
{
    return alloc_name_find(symbol).entry.call;
}

TEST(a_prefix_keeps_the_meaning_of_the_arguments)
{
    static const char *const names[] = {"calloc", "_rjem_calloc", "je_calloc", "tc_calloc",
                                        "mi_calloc"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        struct alloc_entry entry = alloc_name_find(names[i]).entry;

        assert_int_equal(entry.call, API_ALLOCATE);
        assert_int_equal(entry.count, arch_argument_register(0));
        assert_int_equal(entry.size, arch_argument_register(1));
    }
    assert_int_equal(call_of("_rjem_sdallocx"), API_FREE);
    assert_int_equal(call_of("_rjem_rallocx"), API_REALLOCATE);
    assert_int_equal(call_of("je_je_sdallocx_noflags"), API_FREE);
    assert_int_equal(call_of("je_free_with_usize"), API_FREE);
}

TEST(a_part_of_a_name_is_no_match)
{
    static const char *const names[] = {"",        "mi_",  "alloc",         "xmalloc", "mallocs",
                                        "je_mmap", "_Znw", "malloc valloc", "_Z",      "new"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        assert_int_equal(call_of(names[i]), API_NONE);
}

TEST(placement_operators_allocate_nothing)
{
    assert_int_equal(call_of("_ZnamSt11align_val_tRKSt9nothrow_t"), API_ALLOCATE);
    assert_int_equal(call_of("_ZdlPvmSt11align_val_t"), API_FREE);
    assert_int_equal(call_of("_ZnwmPv"), API_NONE);
    assert_int_equal(call_of("_ZdlPvS_"), API_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_keeps_the_meaning_of_the_arguments),
        cmocka_unit_test(a_part_of_a_name_is_no_match),
        cmocka_unit_test(placement_operators_allocate_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
