#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "naming.h"
#include "worker/worker.h"

#define AMPLE_NS (60 * NS_PER_SECOND)

struct rig {
    struct event_base *loop;
    struct worker *worker;
    int program;
    int silent_pipe[2]; /* a job that reads it hangs */
    enum worker_outcome outcomes[4];
    size_t finished;
};

static int start(void **state)
{
    struct rig *rig = xcalloc(1, sizeof(*rig));

    rig->loop = event_base_new();
    rig->worker = worker_new(rig->loop, 10 * NS_PER_MS);
    rig->program = open("/proc/self/exe", O_RDONLY);
    *state = rig;
    return pipe(rig->silent_pipe);
}

static int stop(void **state)
{
    AUTO_FREE struct rig *rig = *state;

    worker_free(rig->worker);
    event_base_free(rig->loop);
    close(rig->program);
    close(rig->silent_pipe[0]);
    close(rig->silent_pipe[1]);
    return 0;
}

static void on_done(void *context, const struct worker_result *result)
{
    struct rig *rig = context;

    rig->outcomes[rig->finished++] = result->outcome;
}

/* The input is larger than a socket's buffer. */
static void submit_good(struct rig *rig, size_t max_reply_bytes)
{
    static const uint8_t offsets[512 * KIB];

    worker_submit(rig->worker, &(struct worker_request){
                                   .job = WORKER_JOB_ELF_NAMES,
                                   .fds = {rig->program},
                                   .fd_count = 1,
                                   .input = {offsets, sizeof(offsets)},
                                   .max_reply_bytes = max_reply_bytes,
                                   .timeout_ns = AMPLE_NS,
                                   .done = on_done,
                                   .context = rig,
                               });
}

static void submit_hanging(struct rig *rig, uint64_t timeout_ns)
{
    static const uint8_t one_address[sizeof(uint32_t) + sizeof(uint64_t)];

    worker_submit(rig->worker, &(struct worker_request){
                                   .job = WORKER_JOB_KERNEL_NAMES,
                                   .fds = {rig->silent_pipe[0]},
                                   .fd_count = 1,
                                   .input = {one_address, sizeof(one_address)},
                                   .max_reply_bytes = MIB,
                                   .timeout_ns = timeout_ns,
                                   .done = on_done,
                                   .context = rig,
                               });
}

static void wait_for(struct rig *rig, size_t count)
{
    while (rig->finished < count)
        assert_int_equal(event_base_loop(rig->loop, EVLOOP_ONCE), 0);
}

static void a_hang_or_an_oversized_reply_fails_alone(void **state)
{
    struct rig *rig = *state;

    submit_hanging(rig, 50 * NS_PER_MS);
    submit_good(rig, 16);
    submit_good(rig, MIB);
    wait_for(rig, 3);
    assert_int_equal(rig->outcomes[0], WORKER_JOB_FAILED);
    assert_int_equal(rig->outcomes[1], WORKER_JOB_FAILED);
    assert_int_equal(rig->outcomes[2], WORKER_REPLIED);
}

static void a_job_whose_worker_keeps_dying_fails_alone(void **state)
{
    struct rig *rig = *state;

    submit_hanging(rig, AMPLE_NS);
    submit_good(rig, MIB);
    while (!rig->finished) {
        if (worker_pid(rig->worker))
            kill(worker_pid(rig->worker), SIGKILL);
        event_base_loop(rig->loop, EVLOOP_ONCE);
    }
    wait_for(rig, 2);
    assert_int_equal(rig->outcomes[0], WORKER_JOB_FAILED);
    assert_int_equal(rig->outcomes[1], WORKER_REPLIED);
}

static pid_t warm_up(struct rig *rig)
{
    submit_good(rig, MIB);
    wait_for(rig, 1);
    assert_true(worker_pid(rig->worker) > 0);
    return worker_pid(rig->worker);
}

static void a_worker_killed_from_outside_costs_nothing(void **state)
{
    struct rig *rig = *state;

    kill(warm_up(rig), SIGKILL);
    submit_good(rig, MIB);
    wait_for(rig, 2);
    assert_int_equal(rig->outcomes[1], WORKER_REPLIED);
}

static void the_worker_outlives_ctrl_c_and_inherits_nothing(void **state)
{
    struct rig *rig = *state;
    pid_t pid = warm_up(rig);
    AUTO_FREE char *inherited = xasprintf("/proc/%d/fd/%d", pid, rig->silent_pipe[1]);

    assert_int_equal(access(inherited, F_OK), -1);
    kill(pid, SIGINT);
    kill(pid, SIGTERM);
    submit_good(rig, MIB);
    wait_for(rig, 2);
    assert_int_equal(worker_pid(rig->worker), pid);
}

static void an_idle_worker_is_ended_and_reaped(void **state)
{
    struct rig *rig = *state;
    pid_t pid = warm_up(rig);

    event_base_dispatch(rig->loop);
    assert_int_equal(worker_pid(rig->worker), 0);
    assert_int_equal(waitpid(pid, NULL, WNOHANG), -1);
    assert_int_equal(errno, ECHILD);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_hang_or_an_oversized_reply_fails_alone, start, stop),
        cmocka_unit_test_setup_teardown(a_job_whose_worker_keeps_dying_fails_alone, start, stop),
        cmocka_unit_test_setup_teardown(a_worker_killed_from_outside_costs_nothing, start, stop),
        cmocka_unit_test_setup_teardown(the_worker_outlives_ctrl_c_and_inherits_nothing, start,
                                        stop),
        cmocka_unit_test_setup_teardown(an_idle_worker_is_ended_and_reaped, start, stop),
    };

    if (is_worker_run(argc, argv))
        return symbolizer_worker_main(argc, argv, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
