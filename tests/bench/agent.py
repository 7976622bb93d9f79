"""The agent's steady cost at its defaults, with a store.

CPU is the time of the agent, its workers and its BPF programs, as a share of all CPUs, over four
intervals that follow two of warm-up. Memory is counted as in the `memory` benchmark. The busy
host is then measured again with `--collect cpu,off-cpu`.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from harness.programs import DISTRIBUTION_PROGRAMS
from harness.workloads import ROOT

from ._agent import agent_under, bpf_ns, loop, memory_mib, process_ns
from ._common import Figure
from .bpf_time import bpf_statistics

WARM_UP_S = 25
MEASURED_S = 40


def cost(store: Path, commands: list[list[str]], *flags: str) -> tuple[float, float]:
    with bpf_statistics(), agent_under(store, commands, *flags) as pid:
        time.sleep(WARM_UP_S)
        start, used_ns, peak_mib = time.monotonic(), process_ns(pid) + bpf_ns(pid), 0.0
        while time.monotonic() < start + MEASURED_S:
            peak_mib = max(peak_mib, memory_mib(pid))
            time.sleep(0.05)
        used_ns = process_ns(pid) + bpf_ns(pid) - used_ns
        host_ns = (time.monotonic() - start) * 1e9 * len(os.sched_getaffinity(0))
    return 100 * used_ns / host_ns, peak_mib


def measure(folder: Path) -> Iterator[Figure]:
    programs = list(DISTRIBUTION_PROGRAMS.values())
    copies = -(-len(os.sched_getaffinity(0)) // len(programs))
    build = ["env", "-u", "MAKEFLAGS", "-u", "MAKELEVEL", "make", "-s", "-B", "-C", str(ROOT)]
    loads = {
        "busy host": [loop(command) for command in programs * copies],
        "idle host": [],
        "parallel build": [loop([*build, f"BUILD={folder}/build"])],
    }
    for name, commands in loads.items():
        percent, mib = cost(folder / name, commands)
        is_held_to_targets = name == "busy host"
        yield Figure(f"agent, {name}: CPU", "%", [percent], *(0.2, 0.1) * is_held_to_targets)
        yield Figure(f"agent, {name}: memory", "MiB", [mib], *(35, 25) * is_held_to_targets)
        if is_held_to_targets:
            both = cost(folder / "two streams", commands, "--collect", "cpu,off-cpu")
            yield Figure("  more with off-cpu: CPU", "%", [both[0] - percent], 0.1)
            yield Figure("  more with off-cpu: memory", "MiB", [both[1] - mib], 8)
