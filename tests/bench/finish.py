"""Time from SIGINT until the profile is in place.

It profiles the whole system at 997 Hz for a second, while a shell loop on each CPU runs short
programs. /usr/lib/debug is hidden in a private mount namespace, and debuginfod is off.
"""

import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from harness.processes import Child

from ._common import PROGRAM, Figure

ROUNDS = 5
LOAD = "while :; do ls -lR /usr/include | sort | gzip >/dev/null; done"
HIDE = '[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug; DEBUGINFOD_URLS= exec "$@"'


def finish_ms(output: Path) -> float:
    command = [PROGRAM, "-a", "-F", 997, "--pprof", output]
    profiler = Child("unshare", "-m", "sh", "-ec", HIDE, "sh", *command)
    time.sleep(1)
    start_ns = time.monotonic_ns()
    profiler.send_signal(signal.SIGINT)
    while not output.exists() and profiler.poll() is None:
        time.sleep(0.001)
    elapsed_ns = time.monotonic_ns() - start_ns
    profiler.wait()
    if not output.exists():
        raise RuntimeError("no profile was written")
    return elapsed_ns / 1e6


def measure(folder: Path) -> Iterator[Figure]:
    for _ in os.sched_getaffinity(0):
        Child("sh", "-c", LOAD)  # it ends with the namespace
    times = [finish_ms(folder / f"{number}.pb.gz") for number in range(ROUNDS)]
    yield Figure("end of run to file, no debug info", "ms", times, must=200)
