"""Peak memory with unwind tables, counted as in the `memory` benchmark.

First a 30 s whole-system run at the default rate, while sqlite3, xz, python3 and php each start
again and again. Then two 10 s runs at 997 Hz on a program that calls all over one library: the
figure is what a library of 100 MB costs more than one of seven functions.
"""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness.large_library import FUNCTIONS, write_large_library
from harness.processes import Child
from harness.programs import DISTRIBUTION_PROGRAMS
from harness.workloads import NO_FRAME_POINTERS, compile_workload

from ._common import Figure, Unavailable
from ._peak import Peak, peak_of_run


def peak_under(folder: Path, commands: list[list[object]], *flags: object) -> Peak:
    with ExitStack() as cleanup:
        for command in commands:
            cleanup.callback(Child(*command, stdout=subprocess.DEVNULL).stop)
        peak = peak_of_run(folder, *flags)
    # Giving up on stacks would save memory.
    if peak.stats["whole_stacks"] < 0.98 * peak.stats["samples_taken"]:
        raise RuntimeError(f"too few whole stacks: {peak.stats}")
    return peak


def library_peak(folder: Path, functions: int) -> float:
    arguments = write_large_library(folder / f"lib{functions}.so", functions)
    roam = [compile_workload(folder, "roam", NO_FRAME_POINTERS), 60000, *arguments]
    return peak_under(folder, [roam], "-F", 997, "--duration", 10).total_mib


def measure(folder: Path) -> Iterator[Figure]:
    commands = DISTRIBUTION_PROGRAMS.values()
    if absent := [command[0] for command in commands if not Path(command[0]).exists()]:
        raise Unavailable(f"{', '.join(absent)} not installed")
    loops = [["sh", "-c", f"while {shlex.join(command)}; do :; done"] for command in commands]
    peak = peak_under(folder, loops, "--duration", 30)
    yield Figure("peak memory, tables: processes", "MiB", [peak.processes_mib])
    yield Figure("peak memory, tables: BPF maps", "MiB", [peak.maps_mib])
    yield Figure("peak memory, tables: total", "MiB", [peak.total_mib], must=40)

    added = library_peak(folder, FUNCTIONS) - library_peak(folder, 7)
    yield Figure("peak memory that a 100 MB library adds", "MiB", [added], must=25)
