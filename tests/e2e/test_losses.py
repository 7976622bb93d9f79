"""Under pressure the total stays true, and whatever is lost is shown."""

import signal

import pytest

from harness.host import need_rate


def test_fifty_thousand_call_paths_keep_the_total(cbpfprof, workload):
    need_rate(19997)
    # 80,000 samples of 2^20 paths.
    run = cbpfprof.record("-F", 19997, "--", workload("paths"), 4000, 20, 0)

    assert run.samples.total == pytest.approx(19997 * int(run.stdout.split()[1]) / 1e6, rel=0.1)
    paths = {tuple(sample.user_names) for sample in run.samples.under("main")}
    assert len(paths) > 50000


def test_a_stalled_profiler_counts_what_it_loses(cbpfprof, workload, spawn):
    need_rate(9973)
    # Each sample is a new stack of 4 KiB, so a few thousand fill any ring that fits our budget.
    target = spawn(workload("paths"), 3000, 20, 500).at_gate()
    # PID 1 sleeps. It keeps the run going after the target has ended.
    with cbpfprof.recording("--unwind", "fp", "-F", 9973, "-p", f"{target.pid},1") as run:
        run.process.send_signal(signal.SIGSTOP)
        cpu_us = int(target.finish())
        run.process.send_signal(signal.SIGCONT)

    assert run.samples.under("[lost]").total > 0
    assert "lost" in run.stderr
    assert run.samples.total == pytest.approx(9973 * cpu_us / 1e6, rel=0.1)
    assert run.samples.under("pad", "main").total > 0


def test_sampling_recovers_after_a_stall(cbpfprof, workload, spawn):
    need_rate(9973)
    flood = spawn(workload("paths"), 1000, 20, 500).at_gate()
    program = workload("spin")
    with cbpfprof.recording("--unwind", "fp", "-F", 9973, "-a") as run:
        run.process.send_signal(signal.SIGSTOP)
        flood.release()
        # Its exec and its mappings fall inside the stall.
        target = spawn(program, 500).at_gate()
        flood.finish()
        run.process.send_signal(signal.SIGCONT)
        target.finish()

    assert run.stats["samples_lost"] > 0
    assert run.samples.where(pid=target.pid).share("hot", "main") > 0.5
