/* Plays the timers as the kernel runs them, against ten equal jobs that take turns. */
#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/memory.h"
#include "capture/perf/tick_plan.h"
#include "checks.h"

#define JOBS 10
#define TICKS 1000
#define RUNS 100
#define KERNEL_MIN_PERIOD_NS 10000

static const uint64_t rates[] = {1, 19, 99, 100, 1000, 9973, 100000};

struct counts {
    double of_job[JOBS];
    double total;
};

static struct counts play(struct tick_dice *dice, uint64_t period_ns, uint64_t length_ns,
                          uint64_t cycle_ns)
{
    uint64_t phase_ns = (uint64_t)(erand48(dice->state) * (double)cycle_ns);
    struct tick_plan plan = {0};
    struct counts counts = {0};

    for (uint64_t start_ns = 0, round_ns; start_ns < length_ns; start_ns += round_ns) {
        round_ns = tick_plan_round_ns(dice, period_ns, start_ns);
        tick_plan_draw(&plan, dice, period_ns, round_ns);
        tick_plan_end_round(&plan, period_ns, round_ns);
        for (size_t i = 0; i < TICK_TIMERS; i++) {
            assert_true(plan.periods_ns[i] >= KERNEL_MIN_PERIOD_NS);
            for (uint64_t at = plan.periods_ns[i]; at <= round_ns && start_ns + at <= length_ns;
                 at += plan.periods_ns[i]) {
                counts.of_job[(phase_ns + start_ns + at) % cycle_ns * JOBS / cycle_ns]++;
                counts.total++;
            }
        }
    }
    return counts;
}

/* The variance of a job's count, over that of samples taken at independent times. */
static double variance_over_chance(struct tick_dice *dice, uint64_t period_ns, uint64_t cycle_ns)
{
    uint64_t length_ns = roundup(MAX(TICKS * period_ns, NS_PER_SECOND), cycle_ns);
    size_t runs = MAX(RUNS * TICKS / (length_ns / period_ns), 5);
    double sum = 0;

    for (size_t run = 0; run < runs; run++) {
        struct counts counts = play(dice, period_ns, length_ns, cycle_ns);
        double mean = counts.total / JOBS;

        for (size_t job = 0; job < JOBS; job++)
            sum += pow(counts.of_job[job] - mean, 2) / (mean * (1 - 1.0 / JOBS));
    }
    return sum / (double)(runs * JOBS);
}

TEST(no_rhythm_of_work_keeps_in_step_with_the_ticks)
{
    static const uint64_t cycles_ms[] = {1, 2, 4, 10, 20, 100, 1000, 10000, 60000};
    struct tick_dice dice = {{1, 2, 3}};

    for (size_t i = 0; i < ARRAY_LEN(rates); i++) {
        uint64_t period_ns = NS_PER_SECOND / rates[i];

        for (size_t j = 0; j < ARRAY_LEN(cycles_ms); j++) {
            if (cycles_ms[j] * rates[i] <= 2000 * TICKS)
                assert_true(variance_over_chance(&dice, period_ns, cycles_ms[j] * NS_PER_MS) < 2);
        }
        /* The worst for a fixed period: a few of them, or the length of a round. */
        for (uint64_t periods = 1; periods <= 192; periods += periods < 6 ? 1 : periods)
            assert_true(variance_over_chance(&dice, period_ns, periods * period_ns) < 2);
    }
}

TEST(the_mean_rate_is_the_one_asked_for)
{
    struct tick_dice dice = {{4, 5, 6}};

    for (size_t i = 0; i < ARRAY_LEN(rates); i++) {
        uint64_t period_ns = NS_PER_SECOND / rates[i];

        assert_in_range(play(&dice, period_ns, 100000 * period_ns, 1).total, 99996, 100004);
        for (size_t run = 0; run < RUNS; run++)
            assert_in_range(play(&dice, period_ns, 400 * period_ns, 1).total, 396, 404);
    }
}

TEST(the_longest_period_stays_one_that_the_kernel_takes)
{
    struct tick_dice dice = {{7, 8, 9}};
    uint64_t round_ns = tick_plan_round_ns(&dice, INT64_MAX, 0);
    struct tick_plan plan = {0};

    tick_plan_draw(&plan, &dice, INT64_MAX, round_ns);
    for (size_t i = 0; i < TICK_TIMERS; i++)
        assert_in_range(plan.periods_ns[i], 1, INT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_rhythm_of_work_keeps_in_step_with_the_ticks),
        cmocka_unit_test(the_mean_rate_is_the_one_asked_for),
        cmocka_unit_test(the_longest_period_stays_one_that_the_kernel_takes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
