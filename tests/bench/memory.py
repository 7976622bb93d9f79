"""Peak memory of a 30 s whole-system run at the default rate, the writing of its file included.

It is the sum of each of the profiler's processes' peak resident set (VmHWM, shared libraries
included) and of the BPF maps as the kernel charges them. Pages of a map that are also mapped count
twice. The load is a program with ever new stacks, short-lived processes, and system calls.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from harness.processes import Child
from harness.workloads import compile_workload

from ._common import PROGRAM, Figure, proc_fields

SECONDS = 30
MIB = 1 << 20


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


def measure(folder: Path) -> Iterator[Figure]:
    paths, places = compile_workload(folder, "paths"), compile_workload(folder, "places")
    # They end with the namespace.
    Child(paths, SECONDS * 2000, 20, 10).at_gate().release()
    Child(
        "sh",
        "-c",
        'while ls -lR /usr/include | sort | gzip >/dev/null; do "$0" kernel 50; done',
        places,
    )

    # A process inherits its peak from the one that started it, so a small shell starts it.
    flags = ["--duration", SECONDS, "--pprof", folder / "out.pb.gz", "--stats", folder / "stats"]
    shell = Child("sh", "-c", '"$@"; exit $?', "sh", PROGRAM, *flags)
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
    if stats["samples_stored"] < SECONDS * 20:
        raise RuntimeError(f"the load gave only {stats['samples_stored']} samples")
    yield Figure("peak memory: processes", "MiB", [resident / MIB])
    yield Figure("peak memory: BPF maps", "MiB", [maps / MIB])
    yield Figure("peak memory: total", "MiB", [(resident + maps) / MIB], must=30)
