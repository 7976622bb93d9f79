#include "base/clock.h"
#include "base/memory.h"
#include "capture/config.h"
#include "capture/sizes.h"
#include "checks.h"

static const struct {
    uint32_t cpus, seen_slots, ring_mib, table_mib, layouts, walker_processes, sideband_kib;
    uint32_t burst_slots;
} hosts[] = {
    {1, 4096, 1, 2, 256, 1024, 256, 8192},
    {2, 8192, 1, 2, 256, 1024, 256, 8192},
    {64, 262144, 8, 8, 2048, 8192, 64, 1024},
    {256, 262144, 16, 8, 4096, 8192, 64, 1024},
};

static bool is_power_of_two(uint32_t number)
{
    return number && !(number & (number - 1));
}

TEST(sizes_follow_the_number_of_cpus)
{
    for (size_t i = 0; i < sizeof(hosts) / sizeof(*hosts); i++) {
        struct sizes_wanted wanted = {hosts[i].cpus, NS_PER_SECOND / 99, false, false};
        struct sizes sizes = sizes_for(wanted);

        assert_int_equal(sizes.slots_per_cpu, 128);
        assert_int_equal(sizes.seen_slots, hosts[i].seen_slots);
        assert_int_equal(sizes.ring_bytes, hosts[i].ring_mib * MIB);
        assert_int_equal(sizes.table_bytes, hosts[i].table_mib * MIB);
        assert_int_equal(sizes.layouts, hosts[i].layouts);
        assert_int_equal(sizes.walker_processes, hosts[i].walker_processes);
        assert_int_equal(sizes_sideband_bytes(hosts[i].cpus), hosts[i].sideband_kib * KIB);
        wanted.expects_bursts = true;
        assert_int_equal(sizes_for(wanted).slots_per_cpu, hosts[i].burst_slots);
        assert_int_equal(sizes_for(wanted).ring_bytes, 32 * MIB);
    }
}

TEST(any_host_and_rate_get_maskable_sizes_that_hold_a_drain_period)
{
    for (uint32_t cpus = 1; cpus <= CAPTURE_MAX_CPU + 1; cpus++) {
        for (uint64_t hz = 1; hz <= 100000; hz *= 10) {
            struct sizes sizes =
                sizes_for((struct sizes_wanted){cpus, NS_PER_SECOND / hz, cpus % 2, cpus % 3 == 0});

            assert_true(is_power_of_two(sizes.slots_per_cpu));
            assert_true(is_power_of_two(sizes.seen_slots));
            assert_true(is_power_of_two(sizes.ring_bytes));
            assert_true(sizes.slots_per_cpu >= 2 * (sizes.drain_period_ns * hz / NS_PER_SECOND));
            assert_true(2ull * cpus * sizes.slots_per_cpu <= UINT32_MAX);
        }
    }
}

TEST(a_slow_clock_is_drained_less_often_unless_samples_come_in_bursts)
{
    static const uint64_t cases[][3] = {
        {1, 2000, 500}, {20, 1600, 500}, {100, 500, 500}, {4000, 128, 128}};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        for (size_t bursts = 0; bursts < 2; bursts++) {
            struct sizes sizes =
                sizes_for((struct sizes_wanted){2, NS_PER_SECOND / cases[i][0], bursts, false});

            assert_int_equal(sizes.drain_period_ns, cases[i][1 + bursts] * NS_PER_MS);
        }
    }
}

TEST(a_low_rate_allows_few_outdated_layouts)
{
    static const uint32_t cases[][2] = {{1, 1}, {19, 1}, {99, 9}, {997, 16}};

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct sizes_wanted wanted = {2, NS_PER_SECOND / cases[i][0], false, false};

        assert_int_equal(sizes_for(wanted).outdated_layouts, cases[i][1]);
        wanted.expects_bursts = true;
        assert_int_equal(sizes_for(wanted).outdated_layouts, 16);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_follow_the_number_of_cpus),
        cmocka_unit_test(a_low_rate_allows_few_outdated_layouts),
        cmocka_unit_test(a_slow_clock_is_drained_less_often_unless_samples_come_in_bursts),
        cmocka_unit_test(any_host_and_rate_get_maskable_sizes_that_hold_a_drain_period),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
