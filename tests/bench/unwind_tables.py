"""The size of unwind tables, and the CPU time to build them.

A driver runs the worker's job on every chunk of a library, opening it anew for each as the worker
does. The peer is `readelf --debug-dump=frames-interp`, which also formats each row as text.
"""

import json
import resource
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.workloads import ROOT

from ._common import PROGRAM, Figure, Unavailable

ROUNDS = 5
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")


def build_driver(folder: Path) -> Path:
    built = PROGRAM.parent / "obj/userspace"
    objects = [path for part in ("base", "elf", "unwind") for path in (built / part).glob("*.o")]
    if not objects:
        raise Unavailable(f"{built} holds no objects")
    driver = folder / "unwind_tables"
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{ROOT}/userspace", f"-I{ROOT}/bpf", "-Wl,--gc-sections"]
    inputs = [Path(__file__).with_suffix(".c"), built / "symbolize/table_job.o", *objects]
    subprocess.run(["gcc", *flags, *inputs, "-lelf", "-lz", "-lzstd", "-o", driver], check=True)
    return driver


def totals(driver: Path, library: Path) -> dict[str, float]:
    return json.loads(subprocess.check_output([driver, library]))


def children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e3


def readelf_ms(library: Path) -> float:
    before_ms = children_cpu_ms()
    command = ["readelf", "--debug-dump=frames-interp,no-follow-links", library]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return children_cpu_ms() - before_ms


def measure(folder: Path) -> Iterator[Figure]:
    driver = build_driver(folder)
    libc = LIBRARIES / "libc.so.6"
    if not libc.exists():
        raise Unavailable(f"there is no {libc}")
    runs = [totals(driver, libc) for _ in range(ROUNDS)]
    times_ms = [run["total_ms"] for run in runs]
    yield Figure("libc's table, a row", "bytes", [runs[0]["bytes"] / runs[0]["rows"]])
    yield Figure("building libc's table", "ms", times_ms)
    yield Figure("the same, to readelf", "x", [ms / readelf_ms(libc) for ms in times_ms])
    for large in sorted(LIBRARIES.glob("libLLVM*.so*"))[:1]:
        runs = [totals(driver, large) for _ in range(ROUNDS)]
        yield Figure(
            "building a chunk of libLLVM", "ms", [r["total_ms"] / r["chunks"] for r in runs]
        )
