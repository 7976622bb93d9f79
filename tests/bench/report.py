"""CPU time and peak memory of `report` on a pprof file of 100,000 distinct stacks.

The peer is `go tool pprof -top` on the same file, run without the go command around it. Growth is
the time for 1,000,000 stacks, to that for 100,000.
"""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ._big_profile import write_pprof
from ._common import PROGRAM, Figure, Unavailable, beside
from .symbols import cost

ROUNDS = 5
STACKS = 100_000


def measure(folder: Path) -> Iterator[Figure]:
    for tool in ("go", "time"):
        if not shutil.which(tool):
            raise Unavailable(f"{tool} is not installed")
    pprof = subprocess.check_output(["go", "tool", "-n", "pprof"], text=True).strip()
    small = write_pprof(folder / "small.pb.gz", STACKS, PROGRAM)
    large = write_pprof(folder / "large.pb.gz", 10 * STACKS, PROGRAM)
    ours, peers, growth = [], [], []
    for _ in range(ROUNDS):
        peers.append(cost("", pprof, "-top", "-symbolize=none", small))
        ours.append(cost("", PROGRAM, "report", small))
        growth.append(cost("", PROGRAM, "report", large)[0] / ours[-1][0])
    for index, (what, unit, must) in enumerate([("time", "ms", 1 / 3), ("memory", "MiB", 0.5)]):
        pairs = [(our[index], peer[index]) for our, peer in zip(ours, peers, strict=True)]
        yield from beside("go tool pprof", f"report, {what}", unit, pairs, must)
    yield Figure("report, time for ten times the stacks", "x", growth, must=12)
