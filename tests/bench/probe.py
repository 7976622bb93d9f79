"""What a probe's hit costs the caller, beside bpftrace counting ustack.

The tools take turns on a new process that calls a function in a tight loop. The figure is that
process's CPU time for each call, from its first. bpftrace always gets a build with frame pointers;
for the figure from tables, cbpfprof gets one without, and has to find its stacks whole. The probed
function itself is the same in both, since its first instruction decides the kernel's part.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness.processes import Child
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from ._common import PROGRAM, Figure, Unavailable, beside
from ._interrupt import interrupt

NEEDS_HOST_PIDS = True  # bpftrace before 0.22 knows no others; only our own build is probed

CALLS = 300_000
ROUNDS = 5
SYMBOL = "_ZN3mem4takeEm"
CASES = [("auto", 1), ("auto", 30), ("fp", 30)]  # --unwind, frames under main


def microseconds_a_call(program: Path, frames: int, calls: int = CALLS) -> float:
    pid = os.posix_spawn(program, [program, "deep", str(frames), str(calls)], {})
    _, _, usage = os.wait4(pid, 0)
    return (usage.ru_utime + usage.ru_stime) / calls * 1e6


def ours(folder: Path, program: Path, frames: int, unwind: str) -> float:
    flags = ["--probe", f"{program}:{SYMBOL}", "--unwind", unwind, "--pid", os.getpid()]
    flags += ["--pprof", folder / "out.pb.gz", "--stats", folder / "stats"]
    with ExitStack() as cleanup:
        gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
        tool = Child(PROGRAM, *flags, *gate, stderr=subprocess.DEVNULL)
        cleanup.callback(tool.stop)
        tool.at_gate()
        cost = microseconds_a_call(program, frames)
        tool.finish()
    stats = json.loads((folder / "stats").read_text())
    good = stats["whole_stacks" if unwind == "auto" else "samples_stored"]
    if stats["samples_taken"] != CALLS or good < 0.99 * CALLS:
        raise RuntimeError(f"{stats['samples_taken']} hits of {CALLS}, and {good} good stacks")
    return cost


def theirs(program: Path, frames: int) -> float:
    script = f"uprobe:{program}:{SYMBOL} {{ @[ustack] = count(); }}"
    script += ' interval:ms:300 { printf("ready\\n"); }'
    with ExitStack() as cleanup:
        tool = Child("bpftrace", "-q", "-e", script, stderr=subprocess.DEVNULL)
        cleanup.callback(tool.stop)
        tool.at_gate()
        tool.at_gate()  # by now the uprobe is attached too
        cost = microseconds_a_call(program, frames)
        interrupt(tool)
        hits = sum(map(int, re.findall(r"^\]: (\d+)$", tool.finish(), re.MULTILINE)))
    if hits < 0.99 * CALLS:
        raise RuntimeError(f"bpftrace reports {hits} hits of {CALLS}")
    return cost


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("bpftrace"):
        raise Unavailable("bpftrace is not installed")
    with_pointers = compile_workload(folder, "pool.cc")
    without = compile_workload(folder, "pool.cc", NO_FRAME_POINTERS, "-DTAKE_HAS_FRAME")
    for unwind, frames in CASES:
        program = with_pointers if unwind == "fp" else without
        pairs = [
            (ours(folder, program, frames, unwind), theirs(with_pointers, frames))
            for _ in range(ROUNDS)
        ]
        name = f"probe hit, --unwind {unwind}, depth {frames}"
        yield from beside("bpftrace", name, "µs", pairs, must=1)
