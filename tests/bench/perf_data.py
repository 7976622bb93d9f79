"""CPU time and peak memory to read a recording of `perf record --call-graph dwarf`.

The load is Debian's sqlite3, xz and python3, sampled at perf's default rate. We write folded
stacks, and the workers' time counts. The peer is `perf script`, whose addr2line does not count
unless perf waits for it. The long recording has four times the work of the short one. Memory is the
peak of the largest process.
"""

import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.programs import DISTRIBUTION_PROGRAMS

from ._common import PROGRAM, Figure, Unavailable, beside
from .symbols import cost

ROUNDS = 3
LOAD = [DISTRIBUTION_PROGRAMS[name] for name in ("sqlite3", "xz", "python3")]


def record(path: Path, times: int) -> Path:
    script = "; ".join(map(shlex.join, LOAD * times))
    command = ["perf", "record", "-q", "-N", "--call-graph", "dwarf", "-o", path]
    if subprocess.run([*command, "sh", "-c", script], stdout=subprocess.DEVNULL).returncode:
        raise Unavailable("perf cannot record here")
    return path


def measure(folder: Path) -> Iterator[Figure]:
    for tool in ("perf", "time", *(command[0] for command in LOAD)):
        if not shutil.which(tool):
            raise Unavailable(f"{tool} is not installed")
    short, long = record(folder / "short.data", 1), record(folder / "long.data", 4)
    peaks = []
    for path, must in ((short, None), (long, 1 / 3)):
        ours, peers = [], []
        for _ in range(ROUNDS):
            peers.append(cost("", "perf", "script", "-i", path))
            ours.append(cost("", PROGRAM, "convert", path, "--folded", "-"))
        peaks.append([peak for _, peak in ours])
        yield Figure(f"{path.stem} recording, size", "MiB", [path.stat().st_size / 2**20])
        for index, (what, unit, limit) in enumerate(
            [("time", "ms", must), ("memory", "MiB", None)]
        ):
            pairs = [(our[index], peer[index]) for our, peer in zip(ours, peers, strict=True)]
            yield from beside("perf script", f"{path.stem} recording, {what}", unit, pairs, limit)
    growth = [after / before for before, after in zip(*peaks, strict=True)]
    yield Figure("memory for the long one, to that for the short", "x", growth, must=1.5)
