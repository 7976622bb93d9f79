"""The profiler's peak memory, as memory.py defines it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.processes import Child

from ._common import PROGRAM, proc_fields

MIB = 1 << 20


@dataclass(frozen=True)
class Peak:
    processes_mib: float
    maps_mib: float
    stats: dict[str, Any]

    @property
    def total_mib(self) -> float:
        return self.processes_mib + self.maps_mib


def children(pid: int) -> list[int]:
    try:
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:
        return []


def status_bytes(pid: int, field: str) -> int:
    return int(proc_fields(Path(f"/proc/{pid}/status")).get(field, "0 kB").split()[0]) * 1024


def resident_bytes(pid: int) -> int:
    """The profiler as it is now, each live worker at its peak so far, and the helpers."""
    return status_bytes(pid, "VmRSS") + sum(map(child_bytes, children(pid)))


def child_bytes(pid: int) -> int:
    """A helper is a fork, so it adds only the pages that it does not share with the profiler. Until
    its exec, a worker has the profiler's name and memory."""
    name = proc_fields(Path(f"/proc/{pid}/status")).get("Name")
    if name not in ("cbpfprof-files", "cbpfprof-store"):
        return status_bytes(pid, "VmHWM") if name == "cbpfprof-worker" else 0
    sums = proc_fields(Path(f"/proc/{pid}/smaps_rollup"))
    kinds = ("Private_Clean", "Private_Dirty")
    return sum(int(sums.get(kind, "0 kB").split()[0]) for kind in kinds) * 1024


def map_bytes(pid: int) -> int:
    try:
        descriptors = list(map(proc_fields, Path(f"/proc/{pid}/fdinfo").iterdir()))
    except OSError:
        return 0
    return sum({d["map_id"]: int(d["memlock"]) for d in descriptors if "map_type" in d}.values())


def peak_of_run(folder: Path, *flags: object) -> Peak:
    """The flags name no command: its memory would count as the profiler's."""
    # A process inherits its peak from the one that started it, so a small shell starts it.
    arguments = ["--pprof", folder / "out.pb.gz", "--stats", folder / "stats", *flags]
    shell = Child("sh", "-c", '"$@"; exit $?', "sh", PROGRAM, *arguments)
    resident = maps = 0
    while shell.poll() is None:
        for pid in children(shell.pid):
            resident = max(resident, resident_bytes(pid))
            maps = max(maps, map_bytes(pid))
        time.sleep(0.005)
    shell.finish()

    # The main process's peak may come after the last look at it, and older kernels leave a ring
    # buffer's size out of /proc. The profiler's own figures make up for both.
    stats = json.loads((folder / "stats").read_text())
    resident, maps = max(resident, stats["peak_rss_bytes"]), max(maps, stats["bpf_map_bytes"])
    if stats["samples_stored"] < 100:
        raise RuntimeError(f"the load gave only {stats['samples_stored']} samples")
    return Peak(resident / MIB, maps / MIB, stats)
