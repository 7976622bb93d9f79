"""How much --off-cpu slows a pipe ping-pong on one CPU, beside bpftrace's equivalent script.

Both add up blocked time by kernel and user stack, for the ping-pong's process alone. A figure is
the CPU time of that process for its round trips, in which the BPF programs' time is included.
An agent with `--collect cpu,off-cpu`, which samples the waits, is set beside --off-cpu in turn.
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


def await_start(tracer: Child) -> None:
    while line := tracer.read_line():
        if line == "ready" or "info: started" in line:
            return
    raise Unavailable(f"this did not start: {tracer.args}")


def trip_ns(program: Path, tracer: Callable[[int], list[object]] | None) -> float:
    children = [Child(program, "pingpong", TRIPS).at_gate()]
    target = children[0]
    try:
        if tracer:
            children.append(Child(*tracer(target.pid), stderr=subprocess.STDOUT))
            await_start(children[1])
        before = cpu_ns(target.pid)
        target.release()
        target.read_line()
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
    program = compile_workload(folder, "waits")

    def ours(pid: int) -> list[object]:
        gate = ["--", "sh", "-c", "echo ready; read -r _"]
        return [PROGRAM, "--off-cpu", "-p", pid, "-o", folder / "out.pb.gz", *gate]

    def theirs(pid: int) -> list[object]:
        return [*WITH_TRACEFS, "bpftrace", "-q", "-B", "none", "-e", SCRIPT, pid]

    def sampled(pid: int) -> list[object]:
        flags = ["--collect", "cpu,off-cpu", "-p", pid, "--store", folder / "store"]
        return [PROGRAM, "agent", *flags]

    tracers = [None, sampled, ours, *[theirs] * bool(shutil.which("bpftrace"))]
    rounds = [[trip_ns(program, tracer) / 1000 for tracer in tracers] for _ in range(ROUNDS)]
    added = [[trip - alone for trip in traced] for alone, *traced in rounds]
    yield Figure("a ping-pong's round trip, alone", "µs", [alone for alone, *_ in rounds])
    pairs = [(row[0], row[1]) for row in added]
    yield from beside("--off-cpu", "time added by the agent's two streams", "µs", pairs, must=0.2)
    if theirs not in tracers:
        raise Unavailable("bpftrace is not installed")
    pairs = [(row[1], row[2]) for row in added]
    yield from beside("bpftrace", "time added by --off-cpu", "µs", pairs, must=1)
