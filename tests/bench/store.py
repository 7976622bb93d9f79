"""The size of a simulated day in the store, and the time to write and to query it.

sqlite3, xz, python3, php and gcc are recorded at 4,999 Hz. Each of 8,640 intervals draws 380 of
those samples. Every process gets a new PID and every file a new load address in each interval; 10%
of the samples get a random new leaf address, and 2% a new caller. "Merging" is the store's work
alone, and "query" is the whole command, with its output.
"""

import json
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness.drivers import link_driver
from harness.programs import DISTRIBUTION_PROGRAMS
from harness.workloads import SOURCES

from ._common import PROGRAM, Figure, Unavailable

ROUNDS = 3
START_S = 1_700_000_000
SAMPLES_PER_SECOND = 38
RANGES = {
    "an hour": (START_S + 40_000, START_S + 43_600, 0.3),
    "the day": (START_S, START_S + 86_400, 3),
}


def record(folder: Path) -> Path:
    compile_one = ["gcc", "-O2", "-D_GNU_SOURCE", "-S", "-o-", str(SOURCES / "lifecycle.c")]
    commands = [*DISTRIBUTION_PROGRAMS.values(), compile_one]
    if missing := [argv[0] for argv in commands if not shutil.which(argv[0])]:
        raise Unavailable(f"needs {', '.join(missing)}")
    path = folder / "recording.pb.gz"
    script = "\n".join(map(shlex.join, commands))
    command = [PROGRAM, "-F", "4999", "--pprof", path, "--", "sh", "-ec", script]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def run_driver(*command: object) -> dict[str, float]:
    return json.loads(subprocess.check_output(list(map(str, command))))


def query_seconds(store: Path, start_s: int, end_s: int, *flags: object) -> float:
    command = [PROGRAM, "query", "--store", store, "--from", start_s, "--to", end_s, *flags]
    before = time.monotonic()
    subprocess.run(list(map(str, command)), check=True)
    return time.monotonic() - before


def measure(folder: Path) -> Iterator[Figure]:
    if not (PROGRAM.parent / "obj").is_dir():
        raise Unavailable(f"{PROGRAM.parent} holds no objects")
    driver, store = link_driver("store", PROGRAM, folder), folder / "store"
    written = run_driver(driver, "write", record(folder), store)
    size = sum(path.stat().st_size for path in store.iterdir())
    yield Figure("a day in the store", "MB", [size / 1e6], must=50)
    yield Figure("storing an interval", "ms", [written["append_ms"]], goal=2)
    yield Figure("the store's heap between intervals", "MiB", [written["held_bytes"] / 2**20], 3)
    for name, (start_s, end_s, must) in RANGES.items():
        runs = [run_driver(driver, "merge", store, start_s, end_s) for _ in range(ROUNDS)]
        if runs[0]["samples"] != (end_s - start_s) * SAMPLES_PER_SECOND:
            raise RuntimeError(f"{name} has {runs[0]['samples']} samples")
        yield Figure(f"merging {name}", "s", [run["seconds"] for run in runs], must)
        yield Figure(f"the merged profile of {name}", "MiB", [runs[0]["bytes"] / 2**20])
        for output in ("folded", "pprof"):
            seconds = query_seconds(store, start_s, end_s, f"--{output}", folder / "out")
            yield Figure(f"query of {name} to {output}", "s", [seconds], goal=must)
