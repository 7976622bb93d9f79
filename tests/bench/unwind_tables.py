"""The size of unwind tables, and the CPU time to build them.

A driver runs the worker's job on every chunk of a library, opening it anew for each as the worker
does. The peer is `readelf --debug-dump=frames-interp`, which also formats each row as text.
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.drivers import link_driver

from ._common import PROGRAM, Figure, Unavailable, beside, children_cpu_ms

ROUNDS = 5
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")


def totals(driver: Path, library: Path) -> dict[str, float]:
    return json.loads(subprocess.check_output([driver, library]))


def readelf_ms(library: Path) -> float:
    before_ms = children_cpu_ms()
    command = ["readelf", "--debug-dump=frames-interp,no-follow-links", library]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return children_cpu_ms() - before_ms


def measure(folder: Path) -> Iterator[Figure]:
    driver = link_driver("unwind_tables", PROGRAM, folder)
    libc = LIBRARIES / "libc.so.6"
    if not libc.exists():
        raise Unavailable(f"there is no {libc}")
    runs = [totals(driver, libc) for _ in range(ROUNDS)]
    times_ms = [run["total_ms"] for run in runs]
    yield Figure("libc's table, a row", "bytes", [runs[0]["bytes"] / runs[0]["rows"]])
    pairs = [(ms, readelf_ms(libc)) for ms in times_ms]
    yield from beside("readelf", "building libc's table", "ms", pairs)
    for large in sorted(LIBRARIES.glob("libLLVM*.so*"))[:1]:
        runs = [totals(driver, large) for _ in range(ROUNDS)]
        yield Figure(
            "building a chunk of libLLVM", "ms", [r["total_ms"] / r["chunks"] for r in runs]
        )
