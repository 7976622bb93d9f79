"""Go on arm64: its frames, its switches between stacks, and its arguments."""

import pytest

from harness.stacks import misses, whole_share

STRIPPED = "-ldflags=-s -w"
MAIN = ["main.main", "runtime.main", "runtime.goexit"]
MS = 2000


@pytest.mark.parametrize(
    ("mode", "through", "truth"),
    [
        ("inline", "main.inner", ["main.inner", "main.middle", "main.leaf", "main.inline", *MAIN]),
        ("clock", "time.now", ["main.clock", *MAIN]),
        ("grow", "runtime.copystack", ["main.grow.func1", "runtime.goexit"]),
        ("fault", "runtime.sigpanic", ["runtime.sigpanic", "main.load", "main.fault", *MAIN]),
        ("raise", "runtime.sigtramp", ["main.raise", *MAIN]),
        ("yield", "runtime.gosched_m", ["runtime.gosched_m", "runtime.mcall"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stacks_cross_the_runtimes_switches(guest, go_workload, mode, through, truth):
    run = guest.record("--", go_workload("server", STRIPPED), mode, MS)

    samples = run.samples.under(through)
    right = samples.where(lambda s: s.user_names[-len(truth) :] == truth)
    print(f"{right.total} of {samples.total} are right;", misses(run.samples))
    assert right.total > 0.7 * samples.total > 7, misses(samples)
    assert run.stats["tables_loaded"] > 0


def test_a_server_has_whole_stacks(guest, go_workload):
    samples = guest.record("--", go_workload("server", STRIPPED), "serve", MS).samples

    print(f"{whole_share(samples):.2%} of {samples.total} stacks are whole;", misses(samples))
    assert whole_share(samples) > 0.95, misses(samples)


def test_go_and_c_call_each_other_while_the_stack_moves(guest, go_workload):
    samples = guest.record("--", go_workload("mixed"), MS // 2).samples.under("c_spin")

    truth = ["c_spin", "main.callback", "c_outer", "main.outer", "runtime.goexit"]
    right = samples.where(lambda s: [n for n in s.names if n in truth] == truth)
    assert right.total > 0.8 * samples.total > 0, samples


def test_a_probe_reads_a_register_that_c_does_not_use(guest, go_workload):
    program = go_workload("orders")
    run = guest.record("--probe", f"{program}:main.take", "--arg", 10, "--", program)

    calls = run.samples.where(lambda s: s.names[:2] == ["main.take", "main.orders"], arg=10)
    assert calls.total == run.samples.total == run.stats["whole_stacks"]
    assert calls.total == 4000


def test_a_call_that_grows_its_stack_counts_once(guest, go_workload):
    program = go_workload("restarts")

    assert guest.record("--probe", f"{program}:main.huge", "--", program).samples.total == 500
