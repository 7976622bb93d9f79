"""Time off the CPU and wall time, against the times that the workload measures itself."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from harness.cgroups import new_container_id, own_cgroups
from harness.pprof import Profile, Samples
from harness.profiler import Profiler, need_privileges
from harness.workloads import NO_FRAME_POINTERS

SECOND = 10**9


@pytest.fixture(scope="module")
def waits(workload) -> Path:
    return workload("waits", NO_FRAME_POINTERS)


def ns(samples: Samples, column: int = -1) -> int:
    return sum(sample.values[column] for sample in samples)


def record(cbpfprof: Profiler, *arguments: object) -> tuple[Profile, dict[str, int]]:
    """The profile, and what the command has measured."""
    need_privileges()
    result = cbpfprof.run("-o", "out.pb.gz", "--stats", "stats", *arguments)
    assert result.returncode == 0, result.stderr
    profile = Profile(cbpfprof.folder / "out.pb.gz")
    stats = json.loads((cbpfprof.folder / "stats").read_text())
    assert stats["samples_taken"] == stats["samples_stored"] == profile.samples.total
    return profile, {name: int(n) for name, n in map(str.split, result.stdout.splitlines())}


def test_each_kind_of_wait_has_its_time_stack_and_state(cbpfprof, waits):
    profile, measured = record(cbpfprof, "--off-cpu", "--", waits, "kinds")
    assert profile.default_sample_type == "off_cpu"
    assert profile.sample_types[-1] == ("off_cpu", "nanoseconds")
    for function, caller, state in [
        ("long_sleeps", "main", "sleeping"),
        ("short_sleeps", "locker", "sleeping"),
        ("take_mutex", "locker", "sleeping"),
        ("read_byte", "reader", "sleeping"),
        ("wait_for_vfork", "reader", "uninterruptible"),
    ]:
        own = profile.samples.under(function, caller).where(
            lambda s: "wait_for_vfork" not in s.names or "nanosleep" not in " ".join(s.names)
        )
        assert ns(own) == pytest.approx(measured[function], rel=0.05), function
        assert ns(own.where(state=state)) > 0.25 * SECOND, function
        assert not own.under("[truncated]")
    assert profile.samples.under("[uninterruptible]") == profile.samples.where(
        state="uninterruptible"
    )
    names = {name for sample in profile.samples for name in sample.names}
    assert not [name for name in names if name.startswith(("bpf_", "__bpf_", "__traceiter"))]


def test_a_long_wait_outlasts_the_chains_of_its_epoch(cbpfprof, workload):
    """By frame pointers the kernel takes every stack, and 4 MiB of chains start a new epoch."""
    flags = ["--off-cpu", "--unwind", "fp"]
    profile, measured = record(cbpfprof, *flags, "--", workload("waits"), "maze")
    (pid,) = profile.samples.label_values("pid")
    read = profile.samples.where(lambda s: "pipe_read" in " ".join(s.names), tid=pid)
    assert len({tuple(s.frames) for s in profile.samples.under("wander")}) > 1900
    assert read.where(state="sleeping").total > 1, "the new epoch counts the wait so far"
    assert ns(read) == pytest.approx(measured["read_byte"], rel=0.05)


def test_short_waits_are_left_out(cbpfprof, waits):
    profile, measured = record(cbpfprof, "--off-cpu", "--min-wait", "400ms", "--", waits, "kinds")
    assert ns(profile.samples.under("long_sleeps")) == pytest.approx(
        measured["long_sleeps"], rel=0.05
    )
    assert not profile.samples.under("short_sleeps")


@pytest.mark.parametrize("flags", [[], ["--min-wait", "50ms", "-F", "19"]])
def test_each_threads_wall_time_is_its_life(cbpfprof, waits, flags):
    profile, measured = record(cbpfprof, "--wall", *flags, "--", waits, "crowd")
    assert profile.default_sample_type == "wall"
    assert [name for name, _ in profile.sample_types] == ["samples", "cpu", "off_cpu", "wall"]
    assert all(s.values[1] + s.values[2] == s.values[3] for s in profile.samples)
    threads = {}
    for name in ("spinner", "rival", "sleeper", "bursts"):
        (tid,) = profile.samples.where(thread_comm=name).label_values("tid")
        threads[name] = profile.samples.where(tid=tid)
        assert ns(threads[name]) == pytest.approx(measured[name], rel=0.03), name
    spinner, sleeper = threads["spinner"], threads["sleeper"]
    assert ns(spinner.where(state="runnable")) > 0.4 * ns(spinner)
    assert ns(spinner.where(state="sleeping")) < 0.03 * ns(spinner)
    assert ns(sleeper.where(state="sleeping")) > 0.6 * ns(sleeper)
    assert spinner.under("[runnable]") == spinner.where(state="runnable")
    if not flags:
        assert spinner.where(state="running").under("spin_for")
        # The kernel's own figure leaves out the time that a hypervisor took.
        assert 0.9 < ns(threads["bursts"], 1) / measured["bursts.cpu"] < 2


def assert_parked(profile: Profile, threads: int, elapsed_ns: float) -> None:
    parked = profile.samples.under("read_byte", "park")
    assert len(parked.label_values("tid")) == threads
    assert not parked.under("[truncated]")
    assert all(any(frame.in_kernel for frame in sample.frames) for sample in parked)
    assert ns(parked) / threads == pytest.approx(elapsed_ns, rel=0.03, abs=0.05 * SECOND)


def test_threads_blocked_throughout_are_in_each_interval(cbpfprof, waits, spawn, privileged):
    target = spawn(waits, "parked", 2000).at_gate()
    flags = ["--off-cpu", "-p", target.pid, "-d", "3", "--interval", "1", "-o", "%s.pb.gz"]
    result = cbpfprof.run(*flags)
    assert result.returncode == 0, result.stderr
    profiles = [Profile(path) for path in cbpfprof.folder.glob("*.pb.gz")]
    assert len(profiles) > 1
    for profile in profiles:
        assert_parked(profile, 2000, profile.duration_ns)


def test_waits_of_threads_without_room_are_counted_as_lost(cbpfprof, waits, privileged):
    host_threads = int(Path("/proc/loadavg").read_text().split()[3].split("/")[1])
    if host_threads > 2000:
        pytest.skip("on this host it would take too many threads to fill the table")
    threads = 2 * host_threads + 9500
    result = cbpfprof.run("--off-cpu", "--stats", "stats", "--", waits, "parked", threads)
    assert result.returncode == 0, result.stderr
    stats = json.loads((cbpfprof.folder / "stats").read_text())
    assert stats["lost"]["threads_full"] == stats["samples_lost"] > 0
    assert "the table of waiting threads was full" in result.stderr


def test_a_wait_that_begins_in_the_run_counts_up_to_its_end(cbpfprof, waits, spawn, privileged):
    flags = ["--off-cpu", "--comm", "^waits$", "-o", "out.pb.gz"]
    gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
    profiler = spawn(*cbpfprof.command("-a", *flags, *gate), cwd=cbpfprof.folder).at_gate()
    started = time.time_ns()
    spawn(waits, "parked", 3).at_gate()
    waiting = time.time_ns()
    time.sleep(0.5)
    profiler.finish()
    profile = Profile(cbpfprof.folder / "out.pb.gz")
    end = profile.time_ns + profile.duration_ns
    assert profile.samples.label_values("comm") == {"waits"}
    assert end - waiting < ns(profile.samples.under("read_byte", "park")) / 3 < end - started


def test_a_pause_is_not_counted(cbpfprof, waits, spawn, privileged):
    target = spawn(waits, "parked", 2).at_gate()
    flags = ["--wall", "-p", target.pid, "--paused", "-o", "out.pb.gz", "--stats", "stats"]
    gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
    profiler = spawn(*cbpfprof.command(*flags, *gate), cwd=cbpfprof.folder).at_gate()
    for number in (signal.SIGUSR1, signal.SIGUSR2) * 2:
        profiler.send_signal(number)
        time.sleep(0.3)
    profiler.finish()
    sampled_ns = json.loads((cbpfprof.folder / "stats").read_text())["sampling_ns"]
    assert_parked(Profile(cbpfprof.folder / "out.pb.gz"), 2, sampled_ns)


def test_filters_choose_among_threads_that_never_run(cbpfprof, waits, spawn, privileged):
    container = new_container_id()
    path = f"pod/docker-{container}.scope"
    cpus = sorted(os.sched_getaffinity(0))
    with own_cgroups() as cgroups:
        chosen = spawn(
            *cgroups.prefix(path), "taskset", "-c", cpus[0], waits, "parked", 1
        ).at_gate()
        other = spawn("taskset", "-c", cpus[-1], waits, "parked", 1).at_gate()
        filters = [["--cgroup", cgroups.top], ["--container", container], ["-t", chosen.pid]]
        if len(cpus) > 1:
            filters.append(["-p", f"{chosen.pid},{other.pid}", "-C", cpus[0]])
        try:
            for flags in filters:
                profile, _ = record(cbpfprof, "--off-cpu", "-d", "0.1", *flags)
                assert profile.samples.label_values("pid") == {chosen.pid}, flags
                assert profile.samples.where(container_id=container) == profile.samples
        finally:
            chosen.stop()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--off-cpu --wall", "--off-cpu cannot go with --wall"),
        ("--off-cpu -e page-faults", "--event cannot go with --off-cpu"),
        ("--off-cpu -F 99", "-F cannot go with --off-cpu"),
        ("--off-cpu --idle", "--idle cannot go with --off-cpu"),
        ("--wall --timeline", "--wall has no timeline"),
        ("--wall -C 0", "--cpu cannot go with --wall"),
        ("--min-wait 1ms", "--min-wait needs --off-cpu or --wall"),
        ("--off-cpu --min-wait soon", "--min-wait"),
    ],
)
def test_flags_that_cannot_go_together_are_refused(cbpfprof, flags, words):
    result = cbpfprof.run(*flags.split(), "--", "true")
    assert result.returncode == 2
    assert words in result.stderr
