"""Time from folded stacks to an SVG file, beside inferno-flamegraph.

Both draw 100,000 distinct stacks, in turns, leaving out frames under 0.1 of 1,200 pixels. The input
is sorted, which is Inferno's best case. Growth is the time for 1,000,000 stacks over that for
100,000.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness.inferno import find_inferno

from ._big_profile import write_folded
from ._common import PROGRAM, Figure, Unavailable, beside

ROUNDS = 5
STACKS = 100_000


def milliseconds(output: Path, *command: object) -> float:
    with output.open("wb") as file:
        start_ns = time.monotonic_ns()
        subprocess.run(list(map(str, command)), stdout=file, check=True)
        return (time.monotonic_ns() - start_ns) / 1e6


def measure(folder: Path) -> Iterator[Figure]:
    small = write_folded(folder / "small.folded", STACKS)
    large = write_folded(folder / "large.folded", 10 * STACKS)
    output = folder / "flame.svg"

    def ours(path: Path) -> float:
        return milliseconds(output, PROGRAM, "convert", "-q", path, "--svg", "-")

    pairs = [(ours(small), ours(large)) for _ in range(ROUNDS)]
    yield Figure("folded to SVG, 100,000 stacks", "ms", [a for a, _ in pairs])
    yield Figure("folded to SVG, ten times the stacks", "x", [b / a for a, b in pairs], must=12)

    if not (inferno := find_inferno(PROGRAM)):
        raise Unavailable("inferno-flamegraph is not installed: cargo install inferno")
    peer = [inferno, "--minwidth", 100 * 0.1 / 1200, small]
    pairs = [(ours(small), milliseconds(output, *peer)) for _ in range(ROUNDS)]
    yield from beside("Inferno", "folded to SVG, in turns", "ms", pairs, must=1)
