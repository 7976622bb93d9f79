"""A probe's breakpoint is in the target's processes, from their first call, and in no others."""

import os
import platform
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness.host import need_perf_events
from harness.probes import assert_bursts, copy_libc, has_breakpoint, take
from harness.processes import SLOWNESS, wait_until
from harness.workloads import NO_FRAME_POINTERS

pytestmark = pytest.mark.usefixtures("privileged")

KERNEL = tuple(int(number) for number in platform.release().split(".")[:2])
# A parent and its child then take turns, which is when the kernel trades their perf events.
ONE_CPU = ["taskset", "-c", min(os.sched_getaffinity(0))]


@pytest.fixture
def pool(workload) -> Path:
    return workload("pool.cc", NO_FRAME_POINTERS)


def burst(*processes):
    for process in processes:
        process.release()
        process.at_gate()


def definitions():
    script = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events"
    lines = subprocess.check_output(["unshare", "-m", "sh", "-c", script], text=True).splitlines()
    return {line.split()[0] for line in lines}


def test_a_library_has_the_breakpoint_only_in_the_target_and_its_children(cbpfprof, spawn):
    libc = copy_libc(cbpfprof.folder)
    script = "echo ready; while read -r _; do sh -c 'echo $$; read -r _'; done"
    shell = ["env", f"LD_LIBRARY_PATH={libc.parent}", "sh", "-c", script]
    target, stranger = (spawn(*shell).at_gate() for _ in range(2))
    with cbpfprof.recording("--probe", f"{libc}:malloc", "-p", target.pid) as run:
        pids = []
        for parent in (target, stranger, spawn(*shell).at_gate()):
            parent.release()
            pids += [parent.pid, int(parent.read_line())]
        assert [has_breakpoint(pid, libc) for pid in pids] == [True] * 2 + [False] * 4
    assert {pids[1]} <= run.samples.label_values("pid") <= set(pids[:2])
    assert not has_breakpoint(pids[1], libc)


def test_every_generation_keeps_the_breakpoint_while_its_children_end(cbpfprof, pool):
    run = cbpfprof.record(*take(pool), "--", *ONE_CPU, pool, "tree", 4)
    calls = 10 * (4 * (1 + 3 + 9 + 27) + 81)
    if KERNEL >= (6, 12):
        assert (run.samples.total, "miss" in run.stderr) == (calls, False)
    else:
        assert run.samples.total == calls or "can then miss calls" in run.stderr
        assert 40 <= run.samples.total <= calls  # the first process is safe


def test_a_child_that_lives_on_loses_no_call_to_its_own_children(cbpfprof, pool, spawn):
    script = f"echo ready; read -r _; {pool} tree 2 {SLOWNESS * 100}; echo ready"
    target = spawn(*ONE_CPU, "sh", "-c", script).at_gate()
    with cbpfprof.recording(*take(pool), "-p", target.pid) as run:
        burst(target)
    assert run.samples.total == 10 * (4 * (1 + 3) + 9)


def test_a_child_of_an_older_thread_counts_also_after_a_pause(cbpfprof, pool, spawn):
    script = (
        "import subprocess, threading\n"
        f"threading.Thread(target=lambda: (input(), subprocess.run(['{pool}', 'lines']))).start()\n"
        "print('ready', flush=True)"
    )
    target = spawn(sys.executable, "-S", "-c", script).at_gate()
    with cbpfprof.recording(*take(pool), "-p", target.pid) as run:
        burst(target)
        tasks = Path(f"/proc/{target.pid}/task").glob("*/children")
        (child,) = (int(pid) for task in tasks for pid in task.read_text().split())
        for number, is_on in (signal.SIGUSR2, False), (signal.SIGUSR1, True):
            assert has_breakpoint(child, pool) != is_on
            run.process.send_signal(number)
            wait_until(lambda is_on=is_on: has_breakpoint(child, pool) == is_on)
        time.sleep(0.1 * SLOWNESS)
        burst(target)
    assert_bursts(run.samples)


@pytest.mark.parametrize("count", [1, 2])
def test_threads_as_the_target_leave_other_processes_alone(cbpfprof, pool, spawn, count):
    stranger, *targets = (spawn(pool, "lines").at_gate() for _ in range(1 + count))
    tids = ",".join(str(target.pid) for target in targets)
    with cbpfprof.recording(*take(pool), "-t", tids) as run:
        assert not has_breakpoint(stranger.pid, pool)
        burst(*targets)
    assert_bursts(run.samples, count)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_nothing_stays_in_tracefs(cbpfprof, pool, spawn, number):
    target, before = spawn(pool, "lines").at_gate(), definitions()
    profiler = spawn(*cbpfprof.command(*take(pool), "-p", target.pid), cwd=cbpfprof.folder)
    wait_until(lambda: has_breakpoint(target.pid, pool))
    (definition,) = definitions() - before
    os.killpg(profiler.pid, number)
    wait_until(lambda: definition not in definitions())
    assert not has_breakpoint(target.pid, pool)


def test_a_definition_that_was_left_behind_goes_with_a_later_run(cbpfprof, pool):
    if time.clock_gettime(time.CLOCK_BOOTTIME) < 62:
        pytest.skip("the machine is younger than a stale definition")
    name = f"p:cbpfprof/p1_{os.urandom(8).hex()}"
    script = "mount -t tracefs none /sys/kernel/tracing;"
    script += f"echo '{name} {pool}:0' >>/sys/kernel/tracing/uprobe_events"
    subprocess.run(["unshare", "-m", "sh", "-c", script], check=True)
    assert name in definitions()
    cbpfprof.record(*take(pool), "--", pool)
    assert name not in definitions()


@pytest.fixture(params=["set-user-ID", "capable", "unreadable", "plain"])
def special(request, pool):
    """A copy of the program that every user may run, and whether its exec ends perf events."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        if os.statvfs(folder).f_flag & os.ST_NOSUID:
            pytest.skip("the temporary folder is mounted nosuid")
        program = Path(shutil.copy(pool, folder))
        program.chmod({"set-user-ID": 0o4755, "unreadable": 0o711}.get(request.param, 0o755))
        if request.param == "capable":  # CAP_NET_BIND_SERVICE, permitted and effective
            bits = struct.pack("<5I", 0x2000001, 1 << 10, 0, 0, 0)
            os.setxattr(program, "security.capability", bits)
        yield program, request.param != "plain"


def test_a_program_that_the_kernel_takes_the_probe_from_is_warned_of(cbpfprof, special):
    program, is_special = special
    run = cbpfprof.record(*take(program), "--user", 54321, "--", "sh", "-c", f"{program} tree 0; :")
    assert ("takes the probe out" in run.stderr) == is_special
    assert is_special or run.samples.total == 10


def test_such_a_program_gets_the_probe_back(cbpfprof, special, spawn):
    program, _ = special
    user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
    script = f"echo ready; read -r _; {program} lines; :"
    target = spawn(*user, "sh", "-c", script).at_gate()
    with cbpfprof.recording(*take(program), "-p", target.pid) as run:
        burst(target)
        child = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
        wait_until(lambda: has_breakpoint(child, program))
        burst(target)
    assert_bursts(run.samples)


def test_without_tracefs_a_probe_refuses_to_slow_strangers(cbpfprof, pool):
    script = 'mount -t tmpfs none /sys/kernel/tracing && exec "$@"'
    prefix = ["unshare", "-m", "sh", "-c", script, "sh", "setpriv", "--bounding-set=-sys_admin"]
    need_perf_events(prefix)
    result = cbpfprof.run(*take(pool), "--", pool, prefix=prefix)
    assert (result.returncode, "to touch no other process" in result.stderr) == (1, True)
