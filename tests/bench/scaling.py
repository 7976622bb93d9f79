"""How the profiler's CPU time and peak memory grow with ten times the processes or stacks.

The processes start one after another, work for 3 ms each at 1,999 Hz, and all stay alive. Each
native one runs a file of its own, under a soft limit of 1,024 descriptors; the Python ones are
forks. The stacks are paths through a tree of calls, at 9,999 Hz. CPU and memory are counted as in
`peers`. The cost of one more is taken against a run with a hundredth of the most, so that the fixed
cost cannot hide its growth. SCALING_ROUNDS shortens a trial.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness.processes import Child
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from ._common import PROGRAM, Figure
from ._meter import metered
from ._tools import GATE
from .bpf_time import bpf_statistics

ROUNDS = int(os.environ.get("SCALING_ROUNDS", "3"))
PROCESS_HZ, STACK_HZ = 1999, 9999
LEVELS = 24  # so many paths that two samples rarely meet
NATIVE = 'echo ready; while read -r file; do "$file" 3 <"/dev/fd/$0" & done'
PYTHON = """
import os, sys, time
def work():
    while time.process_time() < 0.003:
        sum(range(1000))
print("ready", flush=True)
for _ in sys.stdin:
    if not os.fork():
        work()
        print("ready", flush=True)
        time.sleep(3600)
"""


@dataclass(frozen=True)
class Run:
    work: int
    cpu_ms: float
    memory_mib: float
    descriptors: int
    lost_percent: float
    poor_percent: float
    marked_percent: float


def profile(folder: Path, load: Child, rate_hz: int, drive: Callable[[], None], mark: str) -> Run:
    """Its `work` is the distinct stacks. `mark` is the frame of the workload's own code."""
    out, stats_path = folder / "out.pb.gz", folder / "stats"
    flags = ["-q", "-F", rate_hz, "-p", load.pid, "--pprof", out, "--stats", stats_path]
    with metered() as meter:
        tool = meter.start("prlimit", "--nofile=1024:", PROGRAM, *flags, *GATE).at_gate()
        drive()
        descriptors = len(os.listdir(f"/proc/{tool.pid}/fd"))
        meter.read_bpf()
        tool.release()
        meter.wait(tool)
        costs = meter.cpu_ms, meter.memory_mib, descriptors
    stats = json.loads(stats_path.read_text())
    folded = subprocess.check_output([PROGRAM, "convert", "-q", out, "--folded", "-"], text=True)
    stacks = [(line, int(line.rpartition(" ")[2])) for line in folded.splitlines()]
    marked = sum(count for line, count in stacks if mark in line)
    if not marked:
        raise RuntimeError(f"no stack holds {mark}")
    poor = sum(count for line, count in stacks if "[truncated]" in line or "[unknown]" in line)
    percents = (100 * x / stats["samples_taken"] for x in (stats["samples_lost"], poor, marked))
    return Run(len(stacks), *costs, *percents)


def crowd(folder: Path, load: Child, lines: list[object], mark: str) -> Run:
    def drive() -> None:
        for line in lines:
            load.stdin.write(f"{line}\n".encode())
            load.at_gate()

    run = profile(folder, load.at_gate(), PROCESS_HZ, drive, mark)
    sampled = json.loads((folder / "stats").read_text())["processes"]
    if sampled < 0.95 * len(lines):
        raise RuntimeError(f"only {sampled} of {len(lines)} processes were sampled")
    return replace(run, work=len(lines))


def native(folder: Path, count: int) -> Run:
    program = compile_workload(folder, "crowd", NO_FRAME_POINTERS)
    copies = [shutil.copy(program, folder / f"crowd{index}") for index in range(count)]
    with ExitStack() as cleanup:
        never_read, kept_open = os.pipe()
        cleanup.callback(os.close, never_read)
        cleanup.callback(os.close, kept_open)
        load = Child("sh", "-c", NATIVE, never_read, pass_fds=[never_read])
        cleanup.callback(end_crowd, load)
        return crowd(folder, load, copies, ";work")


def python(folder: Path, count: int) -> Run:
    with ExitStack() as cleanup:
        load = Child("/usr/bin/python3", "-c", PYTHON)
        cleanup.callback(end_crowd, load)
        return crowd(folder, load, [""] * count, ";work")


def end_crowd(load: Child) -> None:
    """As PID 1, we inherit its processes."""
    load.stop()
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-load.pid, 0)


def stacks(folder: Path, count: int) -> Run:
    program = compile_workload(folder, "paths", NO_FRAME_POINTERS)
    with ExitStack() as cleanup:
        script = 'echo ready; read -r _; "$@"; read -r _'  # a profile ends with its target
        load = Child("sh", "-c", script, "sh", program, 1000 * count // STACK_HZ, LEVELS, 0)
        cleanup.callback(load.stop)

        def drive() -> None:
            load.release()
            load.at_gate().release()
            load.read_line()

        run = profile(folder, load.at_gate(), STACK_HZ, drive, ";left")
    if run.work < 0.8 * count:
        raise RuntimeError(f"only {run.work} of {count} distinct stacks; is the rate throttled?")
    return run


def figures(name: str, counts: list[int], rounds: list[list[Run]]) -> Iterator[Figure]:
    for size in (1, 2):
        label, pairs = f"{counts[size]:,} {name}", [(runs[0], runs[size]) for runs in rounds]
        yield Figure(f"{label}: CPU", "ms", [run.cpu_ms for _, run in pairs])
        more = [1000 * (run.cpu_ms - few.cpu_ms) / (run.work - few.work) for few, run in pairs]
        yield Figure("  for one more", "µs", more)
        yield Figure(f"{label}: memory", "MiB", [run.memory_mib for _, run in pairs])
    for what, field in [("CPU", "cpu_ms"), ("memory", "memory_mib")]:
        growth = [
            10 * (getattr(many, field) / many.work) / (getattr(some, field) / some.work)
            for _, some, many in rounds
        ]
        yield Figure(f"{what} for ten times the {name}", "x", growth, must=10)
    most, label = [runs[2] for runs in rounds], f"{counts[2]:,} {name}"
    yield Figure(f"{label}: descriptors", "", [run.descriptors for run in most])
    yield Figure(f"{label}: samples lost", "%", [run.lost_percent for run in most], must=0)
    yield Figure(f"{label}: cut or unmapped", "%", [run.poor_percent for run in most], must=1)
    yield Figure(f"{label}: in their own function", "%", [run.marked_percent for run in most])


def measure(folder: Path) -> Iterator[Figure]:
    cases = [("native processes", native, 2000), ("Python processes", python, 2000)]
    for name, run, most in [*cases, ("stacks", stacks, 100_000)]:
        counts = [most // 100, most // 10, most]
        with bpf_statistics():
            rounds = [[run(folder, count) for count in counts] for _ in range(ROUNDS)]
        yield from figures(name, counts, rounds)
