"""Time and peak memory to name 10,000 random addresses, with lines and inlined calls.

A driver runs the worker's job until all are answered. The peer is llvm-symbolizer on the same
addresses. Both demangle and print. Time is CPU time, and memory is the peak resident size.
"""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.symbolizers import LARGE_FILES, build_driver, large_file, random_places

from ._common import PROGRAM, Figure, Unavailable, beside, children_cpu_ms

ROUNDS = 5


def cost(given: str, *command: object) -> tuple[float, float]:
    """Milliseconds and MiB. A child of Python would inherit its peak, so time(1) starts it."""
    before_ms = children_cpu_ms()
    words = ["time", "-f", r"\n%M", *map(str, command)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    result = subprocess.run(words, input=given, text=True, check=True, **streams)
    return children_cpu_ms() - before_ms, int(result.stderr.split()[-1]) / 1024


def measure(folder: Path) -> Iterator[Figure]:
    for tool in ("llvm-symbolizer", "time"):
        if not shutil.which(tool):
            raise Unavailable(f"{tool} is not installed")
    driver = build_driver(PROGRAM, folder)
    for kind in LARGE_FILES:
        binary = large_file(kind, folder)
        if not binary:
            raise Unavailable(f"there is no {kind} file with debug information")
        addresses, offsets = random_places(binary, 10_000)
        pairs = [
            (cost(offsets, driver, binary), cost(addresses, "llvm-symbolizer", f"--obj={binary}"))
            for _ in range(ROUNDS)
        ]
        for index, (what, unit, must) in enumerate([("time", "ms", 1), ("memory", "MiB", 0.5)]):
            column = [(ours[index], peer[index]) for ours, peer in pairs]
            yield from beside("llvm-symbolizer", f"{kind}, {what}", unit, column, must)
        if kind == "libc":
            few = [cost(random_places(binary, 300)[1], driver, binary) for _ in range(ROUNDS)]
            yield Figure("libc, 300 addresses, time", "ms", [ms for ms, _ in few])
            yield Figure("libc, 300 addresses, memory", "MiB", [mib for _, mib in few])
