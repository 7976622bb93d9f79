"""How much --off-cpu slows a pipe ping-pong on one CPU, beside bpftrace's equivalent script.

Both add up blocked time by kernel and user stack, for the ping-pong's process alone. A figure is
the CPU time of that process for its round trips, in which the BPF programs' time is included.
"""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.processes import Child
from harness.workloads import compile_workload

from ._common import PROGRAM, Figure, Unavailable, beside
from ._interrupt import interrupt

NEEDS_HOST_PIDS = True  # bpftrace knows no others
ROUNDS = 5
TRIPS = 200_000
SCRIPT = """
tracepoint:sched:sched_switch /pid == $1/ {
    @since[tid] = nsecs; @kernel[tid] = kstack; @user[tid] = ustack;
}
tracepoint:sched:sched_switch /@since[args->next_pid]/ {
    $next = args->next_pid;
    @blocked[@kernel[$next], @user[$next], args->next_comm] = sum(nsecs - @since[$next]);
    delete(@since[$next]);
}
interval:ms:100 /!@said/ { @said = 1; printf("ready\\n"); }
"""
WITH_TRACEFS = ["unshare", "--mount", "sh", "-c"]
WITH_TRACEFS += ['mount -t tracefs none /sys/kernel/tracing; exec "$@"', "sh"]


def cpu_ns(pid: int) -> int:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def trip_ns(program: Path, tracer: Callable[[int], list[object]] | None) -> float:
    children = [Child(program, "pingpong", TRIPS).at_gate()]
    target = children[0]
    try:
        if tracer:
            children.append(Child(*tracer(target.pid), stderr=subprocess.DEVNULL))
            if children[1].read_line() != "ready":
                raise Unavailable(f"this did not start: {children[1].args}")
        before = cpu_ns(target.pid)
        target.release()
        target.read_line()
        spent = cpu_ns(target.at_gate().pid) - before
        if tracer:
            interrupt(children[1])
            children[1].communicate()
        return spent / TRIPS
    finally:
        for child in children:
            child.stop()


def measure(folder: Path) -> Iterator[Figure]:
    if not shutil.which("bpftrace"):
        raise Unavailable("bpftrace is not installed")
    program = compile_workload(folder, "waits")

    def ours(pid: int) -> list[object]:
        gate = ["--", "sh", "-c", "echo ready; read -r _"]
        return [PROGRAM, "--off-cpu", "-p", pid, "-o", folder / "out.pb.gz", *gate]

    def theirs(pid: int) -> list[object]:
        return [*WITH_TRACEFS, "bpftrace", "-q", "-B", "none", "-e", SCRIPT, pid]

    rounds = [[trip_ns(program, tracer) for tracer in (None, ours, theirs)] for _ in range(ROUNDS)]
    yield Figure("a ping-pong's round trip, alone", "µs", [alone / 1000 for alone, _, _ in rounds])
    added = [((us - alone) / 1000, (them - alone) / 1000) for alone, us, them in rounds]
    yield from beside("bpftrace", "time added to it", "µs", added, must=1)
