"""--backend perf beside `perf record --call-graph dwarf` and `perf script`, on the load of `peers`.

Both take a 10 s profile at 999 Hz of sqlite3, xz, python3 and php, in turn. CPU is the time of all
of a tool's processes from its start to its output; the slowdown of the programs has the kernel's
stack copies too. A stack is whole if its outermost frame lies at its file's entry point or after a
clone system call, so unsampled time counts against ours. PEERS_ROUNDS and PEERS_SECONDS shorten a
trial.
"""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

from ._common import Figure, Unavailable, beside
from ._load import running_load
from ._tools import cbpfprof, perf
from .peers import DWARF, ROUNDS, SECONDS, take_turn


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("perf"):
        raise Unavailable("perf is not installed")
    tools = (lambda turn: cbpfprof(turn, "--backend", "perf"), functools.partial(perf, "dwarf"))
    with running_load() as load:
        rounds = [[take_turn(tool, folder, load) for tool in tools] for _ in range(ROUNDS)]

    def pairs(field: str) -> list[tuple[float, float]]:
        return [(getattr(ours, field), getattr(theirs, field)) for ours, theirs in rounds]

    yield from beside(DWARF, f"CPU of a {SECONDS:g} s run", "ms", pairs("cpu_ms"), 0.5, 0.25)
    yield from beside(DWARF, "peak memory", "MiB", pairs("memory_mib"))
    for name, field, must in [
        ("slowdown of the programs", "slowdown_percent", None),
        ("whole stacks", "whole_percent", 99),
    ]:
        ours, theirs = map(list, zip(*pairs(field), strict=True))
        yield Figure(name, "%", ours, must, more_is_better=bool(must))
        yield Figure(name, "%", theirs, tool=DWARF)
