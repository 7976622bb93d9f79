"""What `--heap -- COMMAND` costs a loop that only allocates, beside heaptrack.

The loop frees a block of 16 to 112 bytes and allocates the next, and reports its thread's CPU time
for each such pair. That includes the probes, which run on that thread. heaptrack's own processes
are left out of its figure.
"""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.pprof import Profile
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from ._common import PROGRAM, Figure, Unavailable, beside

PAIRS = 50_000_000
HEAPTRACK_PAIRS = 500_000
MEAN_BYTES = 64
ROUNDS = 5


def nanoseconds(prefix: list[object], program: Path, pairs: int = PAIRS) -> float:
    command = [str(word) for word in (*prefix, program, "loop", pairs)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"^\d+\.\d+$", output, re.MULTILINE)[0])


def ours(folder: Path, program: Path) -> float:
    path = folder / "out.pb.gz"
    cost = nanoseconds([PROGRAM, "--heap", "--pprof", path, "--"], program)
    seen = sum(sample.values[1] for sample in Profile(path).samples.under("main"))
    if not 0.9 < seen / (PAIRS * MEAN_BYTES) < 1.1:
        raise RuntimeError(f"the profile has {seen} bytes of {PAIRS * MEAN_BYTES}")
    return cost


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("heaptrack"):
        raise Unavailable("heaptrack is not installed")
    program = compile_workload(folder, "heap_calls", NO_FRAME_POINTERS)
    heaptrack = ["heaptrack", "-o", folder / "heaptrack"]
    rounds = [
        (
            nanoseconds([], program),
            ours(folder, program),
            nanoseconds(heaptrack, program, HEAPTRACK_PAIRS),
        )
        for _ in range(ROUNDS)
    ]
    pairs = [(sampled, plain) for plain, sampled, _ in rounds]
    yield from beside("no profiler", "malloc and free", "ns", pairs, must=1.5, goal=1.15)
    added = [(sampled - plain, tracked - plain) for plain, sampled, tracked in rounds]
    yield from beside("heaptrack", "added to malloc and free", "ns", added, must=0.2)
