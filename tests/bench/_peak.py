"""The profiler's peak memory, as memory.py defines it."""

import json
import time
from collections.abc import Iterator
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


def descendants(pid: int) -> Iterator[int]:
    for status in Path("/proc").glob("[0-9]*/status"):
        if proc_fields(status).get("PPid") == str(pid):
            yield int(status.parent.name)
            yield from descendants(int(status.parent.name))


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
    peaks: dict[int, int] = {}
    maps = 0
    while shell.poll() is None:
        for pid in descendants(shell.pid):
            peak = proc_fields(Path(f"/proc/{pid}/status")).get("VmHWM", "0 kB")
            peaks[pid] = max(peaks.get(pid, 0), int(peak.split()[0]) * 1024)
            maps = max(maps, map_bytes(pid))
        time.sleep(0.05)
    shell.finish()

    # The main process's peak may come after the last look at it, and older kernels leave a ring
    # buffer's size out of /proc. The profiler's own figures make up for both.
    stats = json.loads((folder / "stats").read_text())
    main = next(iter(peaks))
    peaks[main] = max(peaks[main], stats["peak_rss_bytes"])
    resident, maps = sum(peaks.values()), max(maps, stats["bpf_map_bytes"])
    if stats["samples_stored"] < 100:
        raise RuntimeError(f"the load gave only {stats['samples_stored']} samples")
    return Peak(resident / MIB, maps / MIB, stats)
