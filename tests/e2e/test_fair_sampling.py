"""Work that repeats on a timer gets its true share. test_tick_plan.c has more rhythms."""

import math
import signal
import time

import pytest

from harness.agent import Agent
from harness.host import need_rate
from harness.pprof import Profile

JOBS = [f"job{number}" for number in range(10)]


def assert_within_chance(counts, job_us, rate):
    """A clock that keeps its phase gives each job none, or several times its share."""
    assert sum(job_us) * rate / 1e6 > 300, "too little work to tell"
    expected = [sum(counts) * us / sum(job_us) for us in job_us]
    deviations = [
        abs(seen - due) / math.sqrt(due) for seen, due in zip(counts, expected, strict=True)
    ]
    assert min(counts) > 0, counts
    assert sorted(deviations)[-2] < 5 and max(deviations) < 10, (counts, expected)


def work_for(spawn, program, cycle_us, slot_us, cpu_ms):
    return [
        int(line) for line in spawn(program, cycle_us, slot_us, cpu_ms).at_gate().finish().split()
    ]


@pytest.mark.parametrize(
    ("rate", "cycle_us"), [(1000, 1000), (500, 1000), (1000, 5000), (997, 1003)]
)
def test_jobs_in_step_with_the_rate_have_their_shares(cbpfprof, workload, spawn, rate, cycle_us):
    need_rate(rate)
    program = workload("rhythm")
    with cbpfprof.recording("-a", "-F", rate) as run:
        job_us = work_for(spawn, program, cycle_us, cycle_us // 10, 1_000_000 // rate)

    assert_within_chance([run.samples.under(job).total for job in JOBS], job_us, rate)
    assert run.profile.period == round(1e9 / rate)


@pytest.mark.usefixtures("privileged")
@pytest.mark.parametrize(
    ("flags", "sample_type"),
    [
        ("-e task-clock -F 1000", "task-clock"),
        ("-e cpu-clock:u -c 1000000", "cpu-clock:u"),
        ("--wall -F 1000", "cpu"),
    ],
)
def test_the_other_clocks_are_fair_too(cbpfprof, workload, flags, sample_type):
    result = cbpfprof.run(
        *flags.split(), "-o", "p.pb.gz", "--", workload("rhythm"), 1000, 100, 1000
    )
    assert result.returncode == 0, result.stderr
    job_us = [int(line) for line in result.stdout.split()[1:]]
    folded = cbpfprof.run("convert", "p.pb.gz", "--sample-type", sample_type, "--folded", "-")
    rows = [line.rsplit(" ", 1) for line in folded.stdout.splitlines()]
    job_ms = [sum(int(ns) for stack, ns in rows if job in stack.split(";")) / 1e6 for job in JOBS]

    assert_within_chance(job_ms, job_us, 1000)
    assert sum(job_ms) == pytest.approx(sum(job_us) / 1000, rel=0.15)


def test_short_jobs_on_a_timer_have_their_shares_under_the_agent(
    cbpfprof, workload, spawn, tmp_path
):
    """Ten jobs of 10 ms once a second, at 19 Hz, with everything 20 times as fast."""
    program = workload("rhythm")
    with Agent(tmp_path, "--store", "store", "-F", 380) as agent:
        job_us = work_for(spawn, program, 50_000, 500, 900)
        agent.stop()
    assert cbpfprof.run("query", "--store", "store", "--pprof", "q.pb.gz").returncode == 0
    samples = Profile(tmp_path / "q.pb.gz").samples

    assert_within_chance([samples.under(job).total for job in JOBS], job_us, 380)


def test_spells_shorter_than_a_period_are_sampled(cbpfprof, workload, spawn):
    """Such as a program asks for around the part that it wants to see."""
    program = workload("spin")
    with cbpfprof.recording("-a", "-F", 50, "--paused") as run:
        spawn(program, 10_000).at_gate().release()
        for _ in range(400):
            for number in signal.SIGUSR1, signal.SIGUSR2:
                run.process.send_signal(number)
                time.sleep(0.005)

    assert run.samples.total > 5
