"""Services whose heaps an agent can read, and which hold more on each line of input."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .go import Go
from .pprof import Profile, Samples
from .profiler import PROGRAM

MIB = 1 << 20
TYPES = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
]
FOLLOWS = "info: following the heaps"  # once for each copy of the sampler
NATIVE_STEP = 16 * MIB  # of tests/workloads/grows.c, in hold()


def with_sampler(folder: Path) -> list[str]:
    """Goes before a native command."""
    library = folder / "libcbpfprof-heap.so"
    if not library.exists():
        subprocess.run([PROGRAM, "preload", library], check=True)
    return ["env", f"LD_PRELOAD={library}"]


def build_hoard(folder: Path) -> Path:
    """A guest has a PATH of its own, and is told of the host's Go."""
    go = os.environ.get("CBPFPROF_TEST_GO") or shutil.which("go")
    return Go(go or pytest.skip("go is not installed"), folder).build("hoard")


def mib(samples: Samples, function: str, kind: str = "inuse_space") -> int:
    """In and under a function, rounded."""
    index = [name for name, _ in TYPES].index(kind)
    return round(sum(sample.values[index] for sample in samples.under(function)) / MIB)


def heap_samples(path: Path) -> Samples:
    profile = Profile(path)
    assert profile.sample_types == TYPES and profile.period_type == ("space", "bytes")
    return profile.samples
