"""Peak memory of a 30 s whole-system run with --unwind fp, the writing of its file included.

It is the most that the profiler and its live workers hold at once, looked at every 5 ms, plus the
BPF maps as the kernel charges them. Shared libraries count in each process, and pages of a map that
are also mapped count twice. The load is a program with ever new stacks, short-lived processes, and
system calls. The benchmark itself is Python, so by default that walker is loaded.
"""

from collections.abc import Iterator
from pathlib import Path

from harness.processes import Child
from harness.workloads import compile_workload

from ._common import Figure
from ._peak import peak_of_run

SECONDS = 30


def measure(folder: Path) -> Iterator[Figure]:
    paths, places = compile_workload(folder, "paths"), compile_workload(folder, "places")
    # They end with the namespace.
    Child(paths, SECONDS * 4000, 20, 10).at_gate().release()
    Child(
        "sh",
        "-c",
        'while ls -lR /usr/include | sort | gzip >/dev/null; do "$0" kernel 50; done',
        places,
    )

    for name, flags in [("no runtime", ["--no-runtimes"]), ("with CPython's walker", [])]:
        peak = peak_of_run(folder, "--unwind", "fp", "--duration", SECONDS, *flags)
        if peak.stats["samples_stored"] < SECONDS * 20:
            raise RuntimeError(f"the load gave only {peak.stats['samples_stored']} samples")
        yield Figure(f"peak memory, {name}: processes", "MiB", [peak.processes_mib])
        yield Figure(f"peak memory, {name}: BPF maps", "MiB", [peak.maps_mib])
        yield Figure(f"peak memory, {name}: total", "MiB", [peak.total_mib], must=30)
