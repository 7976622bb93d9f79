"""Runs the benchmarks, or those named, and prints one table. Fails if a "must" is missed.

A benchmark is a module of this package with `measure(folder) -> Iterator[Figure]` and a docstring
that states its method. It runs in a PID namespace of its own, where a whole-system profile holds
only its own processes, unless it sets NEEDS_HOST_PIDS and names its targets.
"""

import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from harness.isolation import UNSHARE

from ._common import Figure, Unavailable

HERE = str(Path(__file__).parent)
NAMES = [module.name for module in pkgutil.iter_modules([HERE]) if module.name[0] != "_"]


def load(name: str) -> ModuleType:
    return importlib.import_module(f"bench.{name}")


def measure_here(name: str) -> None:
    if os.getpid() != 1 and not hasattr(load(name), "NEEDS_HOST_PIDS"):
        sys.exit(f"{name} runs only in a PID namespace of its own")
    with tempfile.TemporaryDirectory(prefix="cbpfprof-bench-") as folder:
        try:
            for figure in load(name).measure(Path(folder)):
                print(json.dumps(dataclasses.asdict(figure)))
        except Unavailable as reason:
            print(f"{name}: skipped: {reason}", file=sys.stderr)


def measure_apart(name: str) -> list[Figure]:
    print(f"{name}: {load(name).__doc__}", flush=True)
    prefix = [] if hasattr(load(name), "NEEDS_HOST_PIDS") else UNSHARE
    command = [*prefix, sys.executable, "-B", "-m", "bench", "--here", name]
    output = subprocess.check_output(command, text=True)
    return [Figure(**json.loads(line)) for line in output.splitlines()]


def row(figure: Figure) -> list[str]:
    values = figure.values
    spread = f"{min(values):.2f} to {max(values):.2f} (n={len(values)})" if values[1:] else ""
    limits = ["" if limit is None else f"{limit:g}" for limit in (figure.must, figure.goal)]
    verdict = "" if figure.must is None else "ok"
    if figure.missed:
        verdict = "MISSED"
    elif figure.goal is not None and figure.median <= figure.goal:
        verdict = "goal met"
    return [figure.name, f"{figure.median:.2f} {figure.unit}", spread, *limits, verdict]


def print_table(figures: list[Figure]) -> None:
    rows = [["", "figure", "spread", "must", "goal", ""], *map(row, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"Linux {platform.release()}, {platform.machine()}, {os.cpu_count()} CPUs")
    for cells in rows:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--here"]:
        measure_here(arguments[1])
        return 0
    if unknown := set(arguments) - set(NAMES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(NAMES)}")
    figures, broken = [], []
    for name in arguments or NAMES:
        try:
            figures += measure_apart(name)
        except subprocess.CalledProcessError:
            broken.append(name)
    print_table(figures)
    if broken:
        print(f"failed to run: {', '.join(broken)}")
    return int(bool(broken) or any(figure.missed for figure in figures))


sys.exit(main(sys.argv[1:]))
