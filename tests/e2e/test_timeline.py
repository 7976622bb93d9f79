"""--timeline gives each sample its time and CPU. `perf script` text shows them."""

import re
import signal
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.host import need_rate
from harness.workloads import NO_FRAME_POINTERS

HEAD = re.compile(r".* \d+/(\d+) \[(\d+)\] ([\d.]+): ")
SLACK_S = 0.05  # the profile's start is read from two clocks, one after the other


class Moment(NamedTuple):
    tid: int
    cpu: int
    time: float
    names: list[str]


def read_moments(path: Path) -> list[Moment]:
    moments = []
    for block in path.read_text().split("\n\n"):
        head, *frames = block.split("\n")
        if found := HEAD.match(head):
            names = [frame.split()[1] for frame in frames]
            moments.append(Moment(int(found[1]), int(found[2]), float(found[3]), names))
    return moments


def check_phases(moments: list[Moment], report: str) -> None:
    for function, line in zip(["early", "late"], report.splitlines(), strict=True):
        tid, cpu, start_ns, end_ns = map(int, line.split()[1:])
        inside = [moment for moment in moments if function in moment.names]
        assert len(inside) > 100
        assert {(moment.tid, moment.cpu) for moment in inside} == {(tid, cpu)}
        times = [moment.time for moment in inside]
        assert start_ns / 1e9 - SLACK_S < min(times) and max(times) < end_ns / 1e9 + SLACK_S
        assert max(times) - min(times) > 0.15
        assert len(set(times)) > 0.9 * len(times), "counted samples have times of their own"


@pytest.mark.parametrize("flags", ["--unwind auto", "--unwind fp", "--no-inline --keep-addr"])
def test_each_sample_has_its_time_thread_and_cpu(cbpfprof, workload, tmp_path, flags):
    program = workload("phases", *[NO_FRAME_POINTERS] * ("auto" in flags))
    run = cbpfprof.record("--perf-script", "out", *flags.split(), "--", program, 300)

    moments = read_moments(tmp_path / "out")
    check_phases(moments, run.stdout)
    assert moments == sorted(moments, key=lambda moment: moment.time)
    assert (run.stats["times_lost"], run.stats["times_over_limit"]) == (0, 0)
    counts = Counter()
    for sample in run.samples:
        counts[sample.names[0].split()[0]] += sample.count
    assert Counter(moment.names[0] for moment in moments) == counts
    assert (run.stats["stack_copies"] > 0) == ("fp" not in flags)


def test_each_period_has_its_own_timeline(cbpfprof, privileged, workload, tmp_path):
    flags = ["-F", 997, "--interval", "150ms", "--perf-script", "period.perf"]
    result = cbpfprof.run(*flags, "--", workload("phases"), 300)

    assert result.returncode == 0, result.stderr
    periods = [read_moments(path) for path in sorted(tmp_path.glob("period*"))]
    assert len(periods) > 1
    check_phases([moment for period in periods for moment in period], result.stdout)


def test_a_pprof_file_keeps_the_timeline(cbpfprof, workload, tmp_path):
    run = cbpfprof.record("--timeline", "--", workload("phases"), 300)
    assert cbpfprof.run("convert", run.path, "--perf-script", "with").returncode == 0
    check_phases(read_moments(tmp_path / "with"), run.stdout)


def test_a_stalled_profiler_times_spills_and_counts_lost_times(cbpfprof, workload, spawn, tmp_path):
    need_rate(9973)
    target = spawn(workload("paths"), 1000, 20, 0).at_gate()
    flags = ["--perf-script", "out", "--unwind", "fp", "-F", 9973]
    with cbpfprof.recording(*flags, "-p", f"{target.pid},1") as run:
        run.process.send_signal(signal.SIGSTOP)
        target.finish()
        run.process.send_signal(signal.SIGCONT)

    stats = run.stats
    assert stats["samples_spilled"] > 0 and stats["times_lost"] > 0
    assert f"the timeline lacks {stats['times_lost']} of" in run.stderr
    # Samples that lost their times are written at the last time that there is.
    timed = {moment.time for moment in read_moments(tmp_path / "out") if moment.tid == target.pid}
    assert len(timed) == pytest.approx(stats["samples_taken"] - stats["times_lost"], abs=5)


def test_the_agent_refuses_a_timeline(cbpfprof):
    result = cbpfprof.run("agent", "--store", "store", "--timeline")
    assert result.returncode == 2
    assert "--timeline" in result.stderr
