"""Runtime frames under each source of samples, with CPython as the runtime."""

import shutil
import threading
from pathlib import Path

import pytest

from harness.pprof import Profile
from harness.processes import Child
from harness.profiler import need_privileges
from harness.runtimes import versions

SECOND = 10**9
HINT_SLOTS = 4096
PYTHON = [versions("python")["system"], "-S", "-c"]

WORKS_AND_NAPS = """
import time

def work():
    bytearray(64 << 20)

def nap():
    time.sleep(0.005)

def serve():
    end = time.monotonic() + 0.7
    while time.monotonic() < end:
        work()
        nap()

serve()
"""

BLOCKS = """
import sys

def wait_for_input():
    print("ready", flush=True)
    sys.stdin.read()

def serve():
    wait_for_input()

serve()
"""

RECURSES = """
import sys, time

def descend(depth):
    if depth:
        return descend(depth - 1)
    end = time.monotonic() + 0.6
    while time.monotonic() < end:
        pass

sys.setrecursionlimit(5000)
descend(2000)
"""


def libc() -> str:
    maps = Path("/proc/self/maps").read_text().split()
    return next(word for word in maps if word.endswith("/libc.so.6"))


@pytest.mark.parametrize(
    ("flags", "function"),
    [
        (["--unwind", "fp"], "work"),
        (["-e", "faults", "-c", "100"], "work"),
        (["-e", "sched:sched_switch", "-c", "1"], "nap"),
        (["--probe", f"{libc()}:clock_nanosleep"], "nap"),
        (["--off-cpu"], "nap"),
        (["--wall"], "work"),
    ],
    ids=["frame-pointers", "event", "tracepoint", "probe", "off-cpu", "wall"],
)
def test_each_source_has_runtime_frames(cbpfprof, flags, function):
    need_privileges()
    result = cbpfprof.run("-o", "out.pb.gz", *flags, "--", *PYTHON, WORKS_AND_NAPS)
    assert result.returncode == 0, result.stderr
    samples = Profile(cbpfprof.folder / "out.pb.gz").samples
    assert samples.under(function).under("serve").total > 0
    assert not samples.under("work").under("nap")


def test_a_thread_that_waits_throughout_has_runtime_frames(cbpfprof):
    need_privileges()
    target = Child(*PYTHON, BLOCKS)
    try:
        assert target.read_line() == "ready"
        result = cbpfprof.run("-o", "out.pb.gz", "--off-cpu", "-p", target.pid, "-d", "1.5")
    finally:
        target.stop()
    assert result.returncode == 0, result.stderr
    samples = Profile(cbpfprof.folder / "out.pb.gz").samples
    named = samples.under("wait_for_input", "serve")
    assert sum(sample.values[-1] for sample in named) > SECOND
    assert sum(sample.values[-1] for sample in samples) < 2.5 * SECOND


def test_too_many_runtime_frames_are_cut_and_counted(cbpfprof):
    recording = cbpfprof.record("--", *PYTHON, RECURSES)
    deep = recording.samples.where(lambda s: s.names.count("descend") > 1000)
    assert deep.total > 0
    assert deep == deep.under("[truncated]")
    assert recording.stats["truncated"]["too_deep"] >= deep.total


def start_in_slot_of(other: Child, *command: object) -> Child:
    """Uses up PIDs until the next one shares a slot of the sampler's hints with `other`."""
    for _ in range(3 * HINT_SLOTS):
        thread = threading.Thread()
        thread.start()
        thread.join()
        if (thread.native_id + 1 - other.pid) % HINT_SLOTS == 0:
            child = Child(*command)
            if (child.pid - other.pid) % HINT_SLOTS == 0:
                return child
            child.stop()
    pytest.skip("other processes keep taking the PID")


def test_runtimes_whose_pids_share_a_hint_keep_their_own_frames(cbpfprof):
    if not shutil.which("php"):
        pytest.skip("needs php")
    need_privileges()
    python = Child(*PYTHON, "def in_python():\n    while True: pass\nin_python()")
    try:
        php = start_in_slot_of(python, "php", "-r", "function in_php() { for (;;); } in_php();")
        try:
            samples = cbpfprof.record("-p", f"{python.pid},{php.pid}", "-d", "1.5").samples
        finally:
            php.stop()
    finally:
        python.stop()
    assert samples.under("in_python").total > 10
    assert samples.under("in_php").total > 10
