"""What the tests of probes share. Most of it is about the workload pool.cc."""

import os
import shutil
from pathlib import Path

from .pprof import Samples

BURST = {"small_orders": (3000, 24), "big_orders": (1000, 5000)}


def take(program: Path) -> list[str]:
    return ["--probe", f"{program}:mem::take", "--arg", "1"]


def argument_sum(samples: Samples) -> int:
    return sum(sample.values[1] for sample in samples)


def assert_bursts(samples: Samples, bursts: int = 1) -> None:
    assert samples.total == 4000 * bursts
    for caller, (calls, size) in BURST.items():
        own = samples.where(lambda s, caller=caller: s.names[1:2] == [caller], arg=size)
        assert (own.total, argument_sum(own)) == (calls * bursts, calls * size * bursts)


def has_breakpoint(pid: int, program: Path) -> bool:
    """Whether the process's code differs from its file's."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    span, _, offset = next(x for x in lines if "r-xp" in x and str(program) in x).split()[:3]
    start, end = (int(address, 16) for address in span.split("-"))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        code = os.pread(memory.fileno(), end - start, start)
    return code != program.read_bytes()[int(offset, 16) :][: end - start]


def copy_libc(folder: Path) -> Path:
    """For processes that are given LD_LIBRARY_PATH, so that the machine's own is never probed."""
    maps = Path("/proc/self/maps").read_text().split()
    return Path(shutil.copy(next(word for word in maps if word.endswith("/libc.so.6")), folder))
