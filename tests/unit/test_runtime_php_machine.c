/* The code is GCC 12's for `*(void **)(cache + offset + 488)`, where `cache` is thread-local. */
#include "checks.h"

#include "runtime/php/machine.h"

#define CODE(type, address, ...)                                                                   \
    ((struct php_machine_code){                                                                    \
        {(const uint8_t *)(const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})},       \
        address})
#define AMD64(address, ...) CODE(uint8_t, address, __VA_ARGS__)
#define AARCH64(address, ...) CODE(uint32_t, address, __VA_ARGS__)

TEST(a_program_shows_its_distance_however_it_was_compiled)
{
    const struct php_machine_code amd64[] = {
        AMD64(0, 0x64, 0x48, 0x8b, 0x14, 0x25, 0xf8, 0xff, 0xff, 0xff, 0x48),
        AMD64(0, 0x48, 0xc7, 0xc0, 0xf8, 0xff, 0xff, 0xff, 0x64, 0x48, 0x8b, 0x10),
        AMD64(0, 0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0, 0x48, 0x8d, 0x80, 0xf8, 0xff, 0xff,
              0xff),
    };
    const struct php_machine_code aarch64[] = {
        AARCH64(0, 0xd53bd040, 0x90000101, 0x91400400, 0x910e6000, 0xf9401c21),
        AARCH64(0, 0xa9bf7bfd, 0x910003fd, 0xf9400042, 0xd2a00000, 0xf2827300, 0xd503201f),
    };

    for (size_t i = 0; i < ARRAY_LEN(amd64); i++)
        assert_int_equal(php_amd64.thread_distance(amd64[i]), -8);
    for (size_t i = 0; i < ARRAY_LEN(aarch64); i++)
        assert_int_equal(php_aarch64.thread_distance(aarch64[i]), 0x1398);
}

static void check_library(const struct php_machine *machine, struct php_machine_code code,
                          uint64_t cache_slot, uint64_t offset_slot)
{
    struct php_addresses slots = machine->slots(code);

    assert_int_equal(slots.count, 2);
    assert_int_equal(slots.addresses[0], cache_slot);
    assert_int_equal(slots.addresses[1], offset_slot);
    assert_int_equal(machine->thread_distance(code), 0);
    assert_true(machine->uses(code, (struct php_member){.offset = 488, .is_word = true}));
    assert_false(machine->uses(code, (struct php_member){.offset = 480}));
}

TEST(a_library_shows_its_two_slots_and_the_member)
{
    check_library(&php_amd64,
                  AMD64(0x1140, 0x48, 0x8b, 0x05, 0x89, 0x3e, 0, 0, 0x64, 0x48, 0x8b, 0x10, 0x48,
                        0x8b, 0x05, 0x86, 0x3e, 0, 0, 0x48, 0x8b, 0, 0x48, 0x83, 0xbc, 0x02, 0xe8,
                        0x01, 0, 0, 0),
                  0x4fd0, 0x4fd8);
    check_library(&php_aarch64,
                  AARCH64(0x6a0, 0xf00000e0, 0xf947d800, 0xd53bd042, 0xf00000e1, 0xf947e821,
                          0xf8606840, 0xf9400021, 0x8b010000, 0xf940f400),
                  0x1ffb0, 0x1ffd0);
}

TEST(a_narrow_load_is_no_witness_for_a_pointer)
{
    struct php_machine_code amd64 = AMD64(0, 0x90, 0x8b, 0x46, 0x48); /* mov eax, [rsi + 72] */
    struct php_machine_code aarch64 = AARCH64(0, 0xb9404820);         /* ldr w0, [x1, #72] */

    for (int is_word = 0; is_word < 2; is_word++) {
        struct php_member member = {.offset = 72, .is_word = is_word};

        assert_int_equal(php_amd64.uses(amd64, member), !is_word);
        assert_int_equal(php_aarch64.uses(aarch64, member), !is_word);
    }
}

TEST(only_a_jump_out_of_a_function_is_an_exit)
{
    /* Each has one jump to its own last instruction, and one to 0x1000. */
    struct php_addresses amd64 =
        php_amd64.exits(AMD64(0x2000, 0xe9, 5, 0, 0, 0, 0xe9, 0xf6, 0xef, 0xff, 0xff, 0xc3));
    struct php_addresses aarch64 =
        php_aarch64.exits(AARCH64(0x2000, 0x14000002, 0x17fffbff, 0xd65f03c0));

    assert_true(amd64.count == 1 && amd64.addresses[0] == 0x1000);
    assert_true(aarch64.count == 1 && aarch64.addresses[0] == 0x1000);
}

TEST(garbage_code_is_read_within_its_bounds)
{
    uint64_t seed = 3;

    for (int round = 0; round < 4000; round++) {
        const struct php_machine *machine = round % 2 ? &php_amd64 : &php_aarch64;
        size_t len = 1 + random_next(&seed) % 200;
        AUTO_FREE uint8_t *bytes = xcalloc(len, 1);
        struct php_machine_code code = {{bytes, len}, random_next(&seed)};

        for (size_t i = 0; i < len; i++)
            bytes[i] = (uint8_t)random_next(&seed);
        machine->uses(code, (struct php_member){488, true, random_next(&seed)});
        machine->thread_distance(code);
        assert_true(machine->exits(code).count <= PHP_MAX_ADDRESSES);
        assert_false(machine->returns(code, PHP_VM_KIND_HYBRID));
        assert_true(machine->slots(code).count <= PHP_MAX_ADDRESSES);
        assert_int_equal(machine->saved_registers(code).return_address, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_shows_its_distance_however_it_was_compiled),
        cmocka_unit_test(a_library_shows_its_two_slots_and_the_member),
        cmocka_unit_test(a_narrow_load_is_no_witness_for_a_pointer),
        cmocka_unit_test(only_a_jump_out_of_a_function_is_an_exit),
        cmocka_unit_test(garbage_code_is_read_within_its_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
