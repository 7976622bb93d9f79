"""--probe counts every call. Only files that these tests have built or copied are probed."""

import ctypes
import mmap
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness.cgroups import new_container_id, own_cgroups
from harness.pprof import Profile
from harness.probes import argument_sum, assert_bursts, copy_libc, has_breakpoint, take
from harness.processes import wait_until
from harness.stacks import whole_share
from harness.workloads import NO_FRAME_POINTERS, SOURCES

HAS_KPROBES = Path("/sys/bus/event_source/devices/kprobe").exists()


@pytest.fixture
def pool(workload) -> Path:
    return workload("pool.cc", NO_FRAME_POINTERS)


def claim_every_cpu(profiler: int) -> None:
    """Leaves the probe's gates as runs would that were preempted and never came back."""
    gate_bytes, pidfd_getfd = 64, 438
    process = os.pidfd_open(profiler)
    # An unused map of the heap's has values of this size too.
    for info in Path(f"/proc/{profiler}/fdinfo").iterdir():
        if f"value_size:\t{gate_bytes}\n" not in (text := info.read_text()):
            continue
        size = gate_bytes * int(text.split("max_entries:")[1].split()[0])
        descriptor = ctypes.CDLL(None).syscall(pidfd_getfd, process, int(info.name), 0)
        with mmap.mmap(descriptor, size) as memory:
            for at in range(0, size, gate_bytes):
                memory[at] = 1
        os.close(descriptor)
    os.close(process)


def test_a_burst_gives_exact_hits_and_sums_with_whole_stacks(cbpfprof, pool):
    run = cbpfprof.record(*take(pool), "--", pool)
    assert run.profile.sample_types == [("hits", "count"), ("arg", "count")]
    assert_bursts(run.samples)
    assert all(sample.names[0].startswith("mem::take") for sample in run.samples)
    assert run.samples.under("burst", "main").total == 4000
    assert whole_share(run.samples) == 1
    assert "slows" not in run.stderr


def test_a_burst_is_whole_though_the_profiler_never_ran(cbpfprof, pool, spawn):
    target = spawn(pool, "lines").at_gate()
    with cbpfprof.recording(*take(pool), "-p", target.pid) as run:
        run.process.send_signal(signal.SIGSTOP)
        for _ in range(3):
            target.release()
            target.at_gate()
        run.process.send_signal(signal.SIGCONT)
    assert_bursts(run.samples, 3)
    assert whole_share(run.samples) == 1


@pytest.mark.parametrize("flag", ["--container", "--cgroup"])
def test_a_cgroup_s_process_has_names_though_it_ended_unseen(cbpfprof, pool, spawn, flag):
    container = new_container_id()
    with own_cgroups() as cgroups:
        target = spawn(*cgroups.prefix(f"pod/docker-{container}.scope"), pool, "lines").at_gate()
        try:
            value = container if flag == "--container" else cgroups.label("pod")
            with cbpfprof.recording(*take(pool), flag, value) as run:
                run.process.send_signal(signal.SIGSTOP)
                target.release()
                target.at_gate()
                target.stop()
                run.process.send_signal(signal.SIGCONT)
        finally:
            target.stop()
    assert_bursts(run.samples)


def test_the_function_may_be_named_only_in_a_debug_dir(cbpfprof, pool, tmp_path, tool):
    stripped, debug = tmp_path / "stripped", tmp_path / "elsewhere" / "pool.debug"
    debug.parent.mkdir()
    subprocess.run([tool("objcopy"), "--only-keep-debug", pool, debug], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={debug}", pool, stripped], check=True)
    assert cbpfprof.run(*take(stripped), "--", "true").returncode == 1
    run = cbpfprof.record(*take(stripped), "--debug-dir", debug.parent, "--", stripped)
    assert_bursts(run.samples)


def test_frame_pointers_keep_the_direct_caller(cbpfprof, workload):
    program = workload("pool.cc")
    run = cbpfprof.record(*take(program), "--unwind", "fp", "--", program)
    assert_bursts(run.samples)
    assert {tuple(sample.names[2:4]) for sample in run.samples} == {("burst", "main")}


def test_children_count_from_their_first_call_and_strangers_never(cbpfprof, pool, spawn):
    stranger = spawn("sh", "-c", f"while {pool}; do sleep 0.02; done")
    run = cbpfprof.record(*take(pool), "--", pool, "family")
    stranger.stop()
    assert_bursts(run.samples, 2)
    assert len(run.samples.label_values("pid")) == 2
    assert whole_share(run.samples) == 1


def test_threads_that_preempt_each_other_lose_and_mix_nothing(cbpfprof, pool):
    threads, calls = 6, 20000
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    run = cbpfprof.record(*take(pool), "--", *one_cpu, pool, "threads", threads, calls)
    assert run.samples.total == threads * calls
    assert argument_sum(run.samples) == calls * sum(range(1, threads + 1))
    kept = run.samples.where(lambda s: s.names[-1] not in ("[lost]", "[truncated]"))
    assert kept.total > run.samples.total / 2
    assert all(s.names.count("descend") == s.labels["arg"] for s in kept)
    assert len({(s.labels["tid"], s.labels["arg"]) for s in kept}) == threads


def test_hits_are_whole_while_a_preempted_run_holds_the_working_memory(cbpfprof, pool):
    with cbpfprof.recording(*take(pool), "-a") as run:
        claim_every_cpu(run.process.pid)
        subprocess.run([pool], check=True)
        subprocess.run([pool, "threads", "3", "100"], check=True)
        subprocess.run([pool, "deep", "500", "10"], check=True)
    assert_bursts(run.samples.under("burst"))
    assert run.samples.label_values("comm") == {"pool"}
    assert run.stats["stack_copies"] == run.samples.total == 4310
    assert whole_share(run.samples) == 1


@pytest.mark.parametrize("number", [4, 8])
def test_arguments_come_from_registers_and_then_the_stack(cbpfprof, pool, number):
    run = cbpfprof.record("--probe", f"{pool}:wide", "--arg", number, "--", pool, "wide")
    assert (run.samples.total, argument_sum(run.samples)) == (10, 10 * number)


@pytest.mark.parametrize("number", [2, 10])
def test_go_has_registers_of_its_own(cbpfprof, tool, tmp_path, number):
    program = tmp_path / "orders"
    build = [tool("go"), "build", "-buildvcs=false", "-o", program, "./orders"]
    subprocess.run(build, cwd=SOURCES / "go", check=True)
    run = cbpfprof.record("--probe", f"{program}:main.take", "--arg", number, "--", program)
    calls = run.samples.where(lambda s: s.names[:2] == ["main.take", "main.orders"], arg=number)
    assert calls.total == run.samples.total == run.stats["whole_stacks"] == 4000


def test_too_many_values_are_rounded_and_their_sum_is_not(cbpfprof, pool):
    values = range(1000, 31000)
    run = cbpfprof.record(*take(pool), "--", pool, "values", len(values))
    assert (run.samples.total, argument_sum(run.samples)) == (len(values), sum(values))
    labels = run.samples.label_values("arg")
    assert set(values[:4096]) <= labels
    assert len(labels) < 4200
    assert all(1 <= s.values[1] / s.count / s.labels["arg"] < 1.125 for s in run.samples)
    assert "rounds further ones" in run.stderr


def test_a_high_rate_is_warned_of(cbpfprof, pool, spawn, tmp_path, privileged):
    log = tmp_path / "log"
    with log.open("w") as stderr:
        flags = ["--probe", f"{pool}:mem::take", "--", pool, "threads", 2, 10**10]
        spawn(*cbpfprof.command(*flags), stderr=stderr, cwd=tmp_path)
    wait_until(lambda: "slows its callers" in log.read_text())


def test_a_pause_takes_the_breakpoint_out_and_so_does_a_kill(cbpfprof, pool, spawn, tmp_path):
    target = spawn(pool, "lines").at_gate()
    command = cbpfprof.command(*take(pool), "-p", target.pid, "-o", tmp_path / "out.pb.gz")

    def turn(number: int, is_on: bool) -> None:
        profiler.send_signal(number)
        wait_until(lambda: has_breakpoint(target.pid, pool) == is_on)

    with cbpfprof.recording(*take(pool), "-p", target.pid) as run:
        profiler = run.process
        for number, is_on in (signal.SIGUSR2, False), (signal.SIGUSR1, True):
            turn(number, is_on)
            time.sleep(0.1)
            target.release()
            target.at_gate()
    assert_bursts(run.samples)

    profiler = spawn(*command)
    wait_until(lambda: has_breakpoint(target.pid, pool))
    turn(signal.SIGKILL, False)


def test_a_file_that_only_a_container_sees(cbpfprof, pool, spawn, tmp_path, privileged):
    inside = tmp_path / "inside"
    inside.mkdir()
    script = f"mount -t tmpfs none {inside} && cp {pool} {inside} && exec {inside}/pool lines"
    target = spawn("unshare", "-m", "sh", "-c", script).at_gate()
    with cbpfprof.recording(*take(Path(f"/proc/{target.pid}/root{inside}/pool")), "-a") as run:
        target.release()
        target.at_gate()
    assert_bursts(run.samples)
    assert run.stats["whole_stacks"] == 4000


def test_the_profiler_does_not_count_its_own_calls(cbpfprof, tmp_path, privileged):
    libc = copy_libc(tmp_path)
    output = tmp_path / "out.pb.gz"
    flags = ["--probe", f"{libc}:malloc", "-a", "-o", output, "--", "ls", "/"]
    result = cbpfprof.run(*flags, prefix=["env", f"LD_LIBRARY_PATH={tmp_path}"])
    assert result.returncode == 0, result.stderr
    assert Profile(output).samples.label_values("comm") == {"ls"}


@pytest.mark.skipif(not HAS_KPROBES, reason="this kernel has no kprobes")
def test_a_function_of_the_kernel(cbpfprof):
    copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=777", "count=100"]
    run = cbpfprof.record("--probe", "kernel:vfs_read", "--arg", 3, "--", *copy)
    assert run.samples.where(arg=777).under("vfs_read").total == 100


@pytest.mark.skipif(HAS_KPROBES, reason="this kernel has kprobes")
def test_a_kernel_without_kprobes_says_so(cbpfprof, privileged):
    result = cbpfprof.run("--probe", "kernel:vfs_read", "--", "true")
    assert result.returncode == 1
    assert "no kprobes" in result.stderr
    assert "no kprobes" in cbpfprof.run("doctor", prefix=["env", "PATH=/none"]).stdout
