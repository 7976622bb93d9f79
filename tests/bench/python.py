"""Function shares and CPU time on a Python program, beside py-spy at the same rate.

The tools take turns on three functions that share the work 6:3:1. A tool's CPU time is that of its
own processes from start to end, and for cbpfprof that of its BPF programs too. py-spy is installed
from PyPI into the build folder, and runs with --nonblocking, its cheaper mode.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness.processes import Child
from harness.runtimes import versions
from harness.workloads import ROOT, SOURCES

from ._common import PROGRAM, Figure, Unavailable, beside
from .bpf_time import bpf_statistics, usage_of

PY_SPY_VERSION = "0.4.4"
RATE_HZ = 99
SECONDS = 20
ROUNDS = 3
FUNCTIONS = ("heavy", "medium", "light")


def install_py_spy() -> Path:
    home = ROOT / f"build/py-spy-{PY_SPY_VERSION}"
    steps = [
        [sys.executable, "-m", "venv", home],
        [home / "bin/pip", "install", "-q", "--only-binary=:all:", f"py-spy=={PY_SPY_VERSION}"],
    ]
    if not (home / "bin/py-spy").exists() and any(
        subprocess.run(step, stdout=sys.stderr).returncode for step in steps
    ):
        raise Unavailable("py-spy could not be installed")
    return home / "bin/py-spy"


def percents(folded: Path) -> list[float]:
    counts: Counter[str] = Counter()
    for line in folded.read_text().splitlines():
        found = re.search(rf";({'|'.join(FUNCTIONS)})\b", line)
        counts[found[1] if found else ""] += int(line.rsplit(" ", 1)[1])
    if counts.total() < RATE_HZ * SECONDS / 4:
        raise RuntimeError(f"{folded} has only {counts.total()} samples")
    return [100 * counts[function] / counts.total() for function in FUNCTIONS]


def cpu_ms(command: list[object]) -> float:
    """Of the tool, whose last argument is to be the program's PID."""
    with ExitStack() as cleanup:
        program = Child(versions("python")["system"], SOURCES / "chains.py", 2 * SECONDS, "shares")
        cleanup.callback(program.stop)
        program.at_gate().release()
        tool = Child(*command, program.pid, stdout=subprocess.DEVNULL)
        cleanup.callback(tool.stop)
        time.sleep(SECONDS)
        bpf_ns = usage_of(tool).ns
        tool.send_signal(signal.SIGINT)
        usage = os.wait4(tool.pid, 0)[2]
        tool.returncode = 0
    return 1000 * (usage.ru_utime + usage.ru_stime) + bpf_ns / 1e6


def measure(folder: Path) -> Iterator[Figure]:
    own_file, peer_file = folder / "cbpfprof.folded", folder / "py-spy.folded"
    own = [PROGRAM, "-q", "-F", RATE_HZ, "--folded", own_file, "-p"]
    peer = [install_py_spy(), "record", "--nonblocking", "-r", RATE_HZ, "-f", "raw"]
    peer += ["-o", peer_file, "-p"]
    times, gaps = [], []
    for _ in range(ROUNDS):
        with bpf_statistics():
            times.append((cpu_ms(own), cpu_ms(peer)))
        shares = zip(percents(own_file), percents(peer_file), strict=True)
        gaps.append(max(abs(ours - theirs) for ours, theirs in shares))
    name = f"CPU in {SECONDS} s of Python at {RATE_HZ} Hz"
    yield from beside("py-spy", name, "ms", times, must=1)
    yield Figure("Largest gap to py-spy in a function's share", "points", gaps, must=3)
