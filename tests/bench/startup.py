"""Time from the profiler's start to its first sample.

It profiles the whole system at the default rate, with one busy process. The profiler's own
first_sample_delay_ns leaves out exec and dynamic linking, so a whole run of --version is added.
"""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness.processes import Child
from harness.workloads import compile_workload

from ._common import PROGRAM, Figure

ROUNDS = 9


def delay_ms(folder: Path) -> float:
    flags = ["--duration", "0.3", "--pprof", folder / "out.pb.gz", "--stats", folder / "stats"]
    start_ns = time.monotonic_ns()
    subprocess.run([PROGRAM, "--version"], check=True, stdout=subprocess.DEVNULL)
    loading_ns = time.monotonic_ns() - start_ns
    subprocess.run([PROGRAM, *flags], check=True)
    delay_ns = json.loads((folder / "stats").read_text())["first_sample_delay_ns"]
    if delay_ns is None:
        raise RuntimeError("no sample was taken")
    return (loading_ns + delay_ns) / 1e6


def measure(folder: Path) -> Iterator[Figure]:
    Child(compile_workload(folder, "deep"), 10).at_gate()  # it ends with the namespace
    yield Figure("time to first sample", "ms", [delay_ms(folder) for _ in range(ROUNDS)], must=150)
