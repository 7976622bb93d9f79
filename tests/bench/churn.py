"""The agent's memory and descriptors over 30 minutes of process churn; CHURN_MINUTES changes that.

Each round runs a program from a file that was never seen, and a pipeline of ordinary ones. The
figures compare the median of the last third of the run with that of the middle third.
"""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from harness.workloads import compile_workload

from ._agent import agent_under, memory_mib
from ._common import Figure

ROUND = 'cp "$0" "$1"; "$1" 5; rm "$1"; ls -l /usr/bin | sort | wc; sleep 0.05'


def growth(values: list[float]) -> float:
    third = len(values) // 3
    return statistics.median(values[-third:]) - statistics.median(values[third:-third])


def measure(folder: Path) -> Iterator[Figure]:
    minutes = float(os.environ.get("CHURN_MINUTES", "30"))
    program = compile_workload(folder, "spin")
    churn = ["sh", "-c", f"while :; do {ROUND}; done </dev/null", str(program), f"{folder}/new"]
    memory: list[float] = []
    descriptors: list[float] = []
    with agent_under(folder / "store", [churn]) as pid:
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            time.sleep(1)
            memory.append(memory_mib(pid))
            descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
    name = f"agent, {minutes:g} minutes of churn"
    yield Figure(f"{name}: peak memory", "MiB", [max(memory)], must=40)
    yield Figure(f"{name}: memory growth", "MiB", [growth(memory)], must=1)
    yield Figure(f"{name}: descriptor growth", "", [growth(descriptors)], must=20)
