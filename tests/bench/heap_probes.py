"""What `--heap -p` adds to a pair of malloc and free, beside bpftrace doing the same job.

bpftrace samples as often as we do, keeps each sampled block with its stack, and forgets it when it
is freed. The tools take turns on a new process, which has its own copy of the C library and frame
pointers for bpftrace's sake. The figure is that process's CPU time for a pair, less the time with
no tool.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness.probes import copy_libc
from harness.processes import Child
from harness.workloads import compile_workload

from ._common import PROGRAM, Figure, Unavailable, beside
from ._interrupt import interrupt

NEEDS_HOST_PIDS = True  # bpftrace before 0.22 knows no others; only our own copy is probed

PAIRS = 100_000
MEAN_BYTES = 264
DEPTH = 20
ROUNDS = 5
RATES = {"512K": 512 << 10, "1": 1}

SCRIPT = """
uprobe:LIBC:malloc /rand % RATE < arg0/ { @size[tid] = arg0; }
uretprobe:LIBC:malloc /@size[tid]/ {
    @bytes[ustack] = sum(@size[tid]); @live[retval] = ustack;
    @samples = count(); delete(@size[tid]);
}
uprobe:LIBC:free { delete(@live[arg0]); }
interval:ms:200 { printf("ready\\n"); }
"""


def start(cleanup: ExitStack, *command: object, **options: object) -> Child:
    child = Child(*command, stderr=subprocess.DEVNULL, **options)
    cleanup.callback(child.stop)
    return child.at_gate()


def start_load(cleanup: ExitStack, program: Path, libc: Path) -> Child:
    return start(cleanup, program, "loop", PAIRS, DEPTH, env={"LD_LIBRARY_PATH": str(libc.parent)})


def microseconds_a_pair(load: Child) -> float:
    load.release()
    return int(load.read_line()) / 1000


def check_samples(tool: str, samples: int, rate: int) -> None:
    expected = PAIRS * min(1, MEAN_BYTES / rate)
    if abs(samples - expected) > (5 * expected**0.5 if rate > 1 else 10):
        raise RuntimeError(f"{tool} took {samples} samples, where {expected:.0f} were due")


def ours(program: Path, libc: Path, rate: int) -> float:
    folder = libc.parent
    flags = ["--heap", "--heap-rate", rate, "-o", folder / "out.pb.gz", "--stats", folder / "stats"]
    with ExitStack() as cleanup:
        load = start_load(cleanup, program, libc)
        gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
        tool = start(cleanup, PROGRAM, *flags, "-p", load.pid, *gate)
        cost = microseconds_a_pair(load)
        tool.finish()
    check_samples("cbpfprof", json.loads((folder / "stats").read_text())["samples_taken"], rate)
    return cost


def theirs(program: Path, libc: Path, rate: int) -> float:
    script = SCRIPT.replace("LIBC", str(libc)).replace("RATE", str(rate))
    with ExitStack() as cleanup:
        load = start_load(cleanup, program, libc)
        tool = start(cleanup, "bpftrace", "-q", "-e", script)
        tool.at_gate()  # by now the uprobes are attached too
        cost = microseconds_a_pair(load)
        interrupt(tool)
        samples = re.findall(r"^@samples: (\d+)$", tool.finish(), re.MULTILINE)
    check_samples("bpftrace", sum(map(int, samples)), rate)
    return cost


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("bpftrace"):
        raise Unavailable("bpftrace is not installed")
    program, libc = compile_workload(folder, "alloc_calls"), copy_libc(folder)
    with ExitStack() as cleanup:
        plain = microseconds_a_pair(start_load(cleanup, program, libc))
    for name, rate in RATES.items():
        pairs = [
            (ours(program, libc, rate) - plain, theirs(program, libc, rate) - plain)
            for _ in range(ROUNDS)
        ]
        title = f"added to malloc and free by --heap -p, --heap-rate {name}"
        yield from beside("bpftrace", title, "µs", pairs, must=0.7)
