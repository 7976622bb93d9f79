"""BPF time a sample, beside bpftrace counting ustack and kstack at the same rate.

The times are the kernel's BPF run-time statistics. The tools take turns on a workload that keeps
every CPU busy at a fixed depth, and both are filtered to its PIDs. The runs that a filter turns
away are taken out, at the cost measured while the workload is stopped. For the
figure from tables, cbpfprof gets a build without frame pointers and has to find its stacks whole,
while bpftrace keeps the build with them.
"""

import ctypes
import json
import os
import platform
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.processes import Child
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from ._common import PROGRAM, Figure, Unavailable, beside, proc_fields
from ._interrupt import interrupt

NEEDS_HOST_PIDS = True  # bpftrace before 0.22 knows no others

RATE_HZ = 997
ROUNDS = 5
BUSY_S = 1.5
STOPPED_S = 0.3
CASES = [  # --unwind, frames, must, goal
    ("fp", 30, 0.8, 0.5),
    ("fp", 120, 0.5, 0.3),
    ("auto", 30, 1.2, 0.8),
]

INITIAL_PID_NAMESPACE = "pid:[4026531836]"
SYS_BPF = {"x86_64": 321, "aarch64": 280}
BPF_ENABLE_STATS = 32
BPF_PROG_TYPE_PERF_EVENT = "7"


@dataclass(frozen=True)
class Usage:
    ns: int
    runs: int

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(self.ns - earlier.ns, self.runs - earlier.runs)


@contextmanager
def bpf_statistics() -> Iterator[None]:
    """They are on for as long as the descriptor is open, so nothing is left changed."""
    attributes = ctypes.create_string_buffer(8)
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.syscall(SYS_BPF[platform.machine()], BPF_ENABLE_STATS, attributes, 8)
    if descriptor < 0:
        raise Unavailable(f"BPF_ENABLE_STATS: {os.strerror(ctypes.get_errno())}")
    try:
        yield
    finally:
        os.close(descriptor)


def usage_of(tool: Child) -> Usage:
    if tool.poll() is not None:
        raise RuntimeError(f"{tool.args[0]} ended early with {tool.returncode}")
    descriptors = map(proc_fields, Path(f"/proc/{tool.pid}/fdinfo").iterdir())
    programs = {
        fields["prog_id"]: fields
        for fields in descriptors
        if fields.get("prog_type") == BPF_PROG_TYPE_PERF_EVENT and "run_cnt" in fields
    }.values()
    return Usage(*(sum(int(p[key]) for p in programs) for key in ("run_time_ns", "run_cnt")))


def wait_until_sampling(tool: Child) -> None:
    """Busy, because a tool need not sample an idle CPU."""
    deadline = time.monotonic() + 60
    while usage_of(tool).runs == 0:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{tool.args[0]} took no sample")
    time.sleep(0.1)  # for the other CPUs' events


def microseconds_a_sample(
    command: list[object], workers: list[Child], count_samples: Callable[[str], int]
) -> float:
    with ExitStack() as cleanup:
        tool = Child(*command)
        cleanup.callback(tool.stop)
        wait_until_sampling(tool)
        start = usage_of(tool)
        deadline = time.monotonic() + STOPPED_S
        while time.monotonic() < deadline:
            pass  # to be sampled, and turned away
        middle = usage_of(tool)
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
        time.sleep(BUSY_S)
        stop_all(workers)
        stopped, busy = middle - start, usage_of(tool) - middle
        interrupt(tool)
        samples = count_samples(tool.finish())
    if not 100 < samples <= busy.runs:
        raise RuntimeError(f"{command[0]} reports {samples} samples from {busy.runs} runs")
    turned_away_ns = (busy.runs - samples) * stopped.ns / stopped.runs
    return (busy.ns - turned_away_ns) / samples / 1000


def stop_all(workers: list[Child]) -> None:
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    for worker in workers:
        os.waitid(os.P_PID, worker.pid, os.WSTOPPED)


def check_depth(depths: list[int], frames: int) -> None:
    """A tool that walked less of the stack would look cheaper."""
    if max(depths, default=0) < frames:
        raise RuntimeError(f"expected stacks of {frames} frames, got {depths}")


def ours(folder: Path, workers: list[Child], frames: int, unwind: str) -> float:
    def count_samples(folded: str) -> int:
        check_depth([line.count(";descend") + 1 for line in folded.splitlines()], frames)
        stats = json.loads((folder / "stats").read_text())
        whole = sum(map(int, re.findall(r"^deep;_start;.* (\d+)$", folded, re.MULTILINE)))
        if unwind == "auto" and whole < 0.99 * stats["samples_taken"]:
            raise RuntimeError(f"only {whole} of {stats['samples_taken']} stacks were whole")
        return stats["samples_taken"]

    pids = ",".join(str(worker.pid) for worker in workers)
    command = [PROGRAM, "--unwind", unwind, "-F", RATE_HZ, "-p", pids]
    command += ["--folded", "-", "--stats", folder / "stats"]
    return microseconds_a_sample(command, workers, count_samples)


def bpftrace(workers: list[Child], frames: int) -> float:
    def count_samples(output: str) -> int:
        check_depth([entry.count("descend") + 1 for entry in output.split("@[")], frames)
        return sum(map(int, re.findall(r"\]: (\d+)$", output, re.MULTILINE)))

    wanted = " || ".join(f"pid == {worker.pid}" for worker in workers)
    script = f"profile:hz:{RATE_HZ} /{wanted}/ {{ @[ustack, kstack] = count(); }}"
    return microseconds_a_sample(["bpftrace", "-q", "-e", script], workers, count_samples)


def stopped_workers(cleanup: ExitStack, program: Path, frames: int) -> list[Child]:
    workers = []
    for cpu in os.sched_getaffinity(0):
        workers.append(Child("taskset", "-c", cpu, program, frames))
        cleanup.callback(workers[-1].stop)
        workers[-1].at_gate()
    stop_all(workers)
    return workers


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("bpftrace"):
        raise Unavailable("bpftrace is not installed")
    if os.readlink("/proc/self/ns/pid") != INITIAL_PID_NAMESPACE:
        raise Unavailable("bpftrace's PID filter needs the host's PID namespace")
    builds = {
        "fp": compile_workload(folder, "deep"),
        "auto": compile_workload(folder, "deep", NO_FRAME_POINTERS),
    }
    for unwind, frames, must, goal in CASES:
        with bpf_statistics(), ExitStack() as cleanup:
            own_workers = stopped_workers(cleanup, builds[unwind], frames)
            peer_workers = stopped_workers(cleanup, builds["fp"], frames)
            rounds = [
                (ours(folder, own_workers, frames, unwind), bpftrace(peer_workers, frames))
                for _ in range(ROUNDS)
            ]
        name = f"BPF time a sample, {frames} frames{' from tables' if unwind == 'auto' else ''}"
        yield from beside("bpftrace", name, "µs", rounds, must, goal)
