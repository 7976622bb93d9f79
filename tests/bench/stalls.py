"""How long we take beside a FUSE mount that hangs, and beside very many mappings.

The mount holds a program that keeps a CPU busy, and the agent's store. It hangs once the agent has
started. The mappings are pages of one file; the figure is our CPU time for each thousand.
"""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.fuse import FOR_EVER, FUSE_FLAGS, MoodyMount
from harness.processes import Child
from harness.receivers import DIRECT
from harness.workloads import compile_workload

from ._common import PROGRAM, Figure

ROUNDS = 3


def seconds_of(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.monotonic()
    action(*arguments, **options)
    return time.monotonic() - start


def beside_hung_mount(folder: Path, place: Path) -> tuple[float, float, float]:
    place.mkdir()
    mount = MoodyMount(compile_workload(folder, "moody_fs", *FUSE_FLAGS), place)
    victim = Child(mount.add(compile_workload(folder, "spin")), 60000).at_gate()
    flags = ["--listen", "127.0.0.1:0", "--interval", "1s", "--store", mount.point / "store"]
    agent = Child(PROGRAM, "agent", *flags, stderr=subprocess.STDOUT)
    lines = iter(agent.read_line, "")
    url = next(word for line in lines for word in line.split() if word.startswith("http://"))
    next(line for line in lines if "started" in line)
    health = url.rstrip(",;") + "/healthz"
    DIRECT.open(health).read()  # Python's first request is slow
    mount.answer_after(FOR_EVER)
    victim.release()
    waits = []
    for _ in range(300):
        waits.append(seconds_of(lambda: DIRECT.open(health).read()))
        time.sleep(0.01)
    agent.terminate()
    ending = seconds_of(agent.wait)
    record = [PROGRAM, "-q", "--duration", "1", "--pprof", place / "out.pb.gz"]
    recording = seconds_of(subprocess.run, record, check=True)
    mount.close()
    victim.stop()
    return max(waits) * 1e3, ending, recording


def cpu_ms_a_thousand(folder: Path, count: int) -> float:
    def cpu_ms(mappings: int) -> float:
        flags = ["-q", "--pprof", folder / "out.pb.gz", "--stats", folder / "stats"]
        command = [compile_workload(folder, "mapper"), str(mappings)]
        subprocess.run([PROGRAM, *flags, "--", *command], check=True)
        return json.loads((folder / "stats").read_text())["cpu_ns"] / 1e6

    return (cpu_ms(count) - cpu_ms(0)) / count * 1000


def measure(folder: Path) -> Iterator[Figure]:
    rounds = [beside_hung_mount(folder, folder / str(i)) for i in range(ROUNDS)]
    health, ending, recording = map(list, zip(*rounds, strict=True))
    yield Figure("slowest of 300 /healthz", "ms", health, must=100)
    yield Figure("from SIGTERM to the agent's end", "s", ending, must=5)
    yield Figure("record --duration 1", "s", recording, must=2.5)
    for count in (5000, 50000):
        costs = [cpu_ms_a_thousand(folder, count) for _ in range(ROUNDS)]
        yield Figure(f"CPU for each 1,000 of {count:,} mappings", "ms", costs)
