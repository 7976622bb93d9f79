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
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from harness.isolation import UNSHARE

from ._common import Figure, Unavailable
from ._table import print_table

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
            print(json.dumps(dataclasses.asdict(Figure(f"skipped: {reason}", "", []))))


def measure_apart(name: str) -> list[Figure]:
    print(f"{name}: {load(name).__doc__}", flush=True)
    prefix = [] if hasattr(load(name), "NEEDS_HOST_PIDS") else UNSHARE
    command = [*prefix, sys.executable, "-B", "-m", "bench", "--here", name]
    output = subprocess.check_output(command, text=True)
    return [Figure(**json.loads(line)) for line in output.splitlines()]


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--here"]:
        measure_here(arguments[1])
        return 0
    if unknown := set(arguments) - set(NAMES):
        sys.exit(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(NAMES)}")
    results, broken = {}, []
    for name in arguments or NAMES:
        try:
            results[name] = measure_apart(name)
        except subprocess.CalledProcessError:
            broken.append(name)
    print_table(results)
    if broken:
        print(f"failed to run: {', '.join(broken)}")
    return int(bool(broken) or any(f.missed for figures in results.values() for f in figures))


sys.exit(main(sys.argv[1:]))
