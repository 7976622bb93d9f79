"""A 10 s profile at 999 Hz of sqlite3, xz, python3 and php, by each profiler in turn.

CPU is the time of all of a tool's processes from its start to its output, with `perf script` for
perf, plus that of its BPF programs. It leaves out the timer interrupt, and so the walk or the stack
copy that perf makes there; the slowdown includes those. Slowdown is the programs' work a second,
against that with no profiler just before and after. A stack is whole if its outermost frame lies at
its file's entry point or after a clone system call. PEERS_ROUNDS and PEERS_SECONDS shorten a trial.
"""

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.stacks import is_entry_code

from ._common import OURS, RATIO, Figure, Unavailable
from ._load import Load, running_load, slowdown_percent
from ._meter import metered
from ._otel import COLLECTOR, otel
from ._tools import Output, Turn, bpftrace, cbpfprof, perf
from .bpf_time import INITIAL_PID_NAMESPACE, bpf_statistics

NEEDS_HOST_PIDS = True  # for bpftrace; every tool is given the load's PIDs or its namespace

ROUNDS = int(os.environ.get("PEERS_ROUNDS", "3"))
SECONDS = float(os.environ.get("PEERS_SECONDS", "10"))
ALONE_S = SECONDS / 10
DWARF = "perf dwarf"
PEERS = {  # column: the command that it needs, and the tool
    "perf fp": ("perf", functools.partial(perf, "fp")),
    DWARF: ("perf", functools.partial(perf, "dwarf")),
    "bpftrace": ("bpftrace", bpftrace),
    "OpenTelemetry": (COLLECTOR, otel),
}


@dataclass(frozen=True)
class Result:
    cpu_ms: float
    bpf_ms: float
    memory_mib: float
    file_kib: float
    slowdown_percent: float
    samples: int
    whole_percent: float


def take_turn(tool: Callable[[Turn], Output], folder: Path, load: Load) -> Result:
    rates = []

    def sample() -> None:
        rates.extend(load.run(SECONDS, meter.watch))
        meter.read_bpf()

    before = load.run(ALONE_S)
    with metered() as meter:
        output = tool(Turn(folder, load, meter, sample))
        costs = meter.cpu_ms, meter.bpf_ns / 1e6, meter.memory_mib, output.size_bytes / 1024
    for path in folder.iterdir():
        path.unlink()  # or the kernel writes it out during the next turn
    slowdown = slowdown_percent(rates, before, load.run(ALONE_S))
    samples = output.roots.total()
    if samples < 100:
        raise RuntimeError(f"{tool} reports only {samples} samples")
    whole = sum(count for place, count in output.roots.items() if is_entry_code(*place))
    return Result(*costs, slowdown, samples, 100 * whole / samples)


def figures(results: dict[str, list[Result]], refusals: dict[str, str]) -> Iterator[Figure]:
    def row(name: str, unit: str, field: str) -> Iterator[Figure]:
        for tool in [OURS, *PEERS]:
            values = [getattr(result, field) for result in results.get(tool, [])]
            note = "skipped" if tool in refusals else "not installed"
            yield Figure(name, unit, values, tool=tool, note=note)

    def pairs(peer: str) -> Iterator[tuple[Result, Result]]:
        return zip(results[OURS], results[peer], strict=True)

    peers = [peer for peer in PEERS if peer in results]
    yield from row(f"CPU of a {SECONDS:g} s run", "ms", "cpu_ms")
    for peer in peers:
        ratios = [ours.cpu_ms / theirs.cpu_ms for ours, theirs in pairs(peer)]
        yield Figure(RATIO, "x", ratios, *(0.25, 0.1) * (peer == DWARF), tool=peer)
    yield from row("  the part in BPF", "ms", "bpf_ms")
    yield from row("peak memory", "MiB", "memory_mib")
    yield from row("file", "KiB", "file_kib")
    for peer in peers:
        ratios = [theirs.file_kib / ours.file_kib for ours, theirs in pairs(peer)]
        limits = (500, 2000) * (peer == DWARF)
        yield Figure("  ours is smaller by", "x", ratios, *limits, tool=peer, more_is_better=True)
    yield from row("slowdown of the programs", "%", "slowdown_percent")
    yield from row("samples reported", "", "samples")
    yield from row("whole stacks", "%", "whole_percent")
    for tool, reason in refusals.items():
        yield Figure(f"skipped: {tool}: {reason}", "", [])


def measure(folder: Path) -> Iterator[Figure]:
    if os.readlink("/proc/self/ns/pid") != INITIAL_PID_NAMESPACE:
        raise Unavailable("bpftrace's PID filter needs the host's PID namespace")
    tools = {OURS: cbpfprof}
    tools |= {name: tool for name, (command, tool) in PEERS.items() if shutil.which(command)}
    results: dict[str, list[Result]] = {}
    refusals: dict[str, str] = {}
    with bpf_statistics(), running_load() as load:
        for name in list(tools) * ROUNDS:
            try:
                if name not in refusals:
                    result = take_turn(tools[name], folder, load)
                    results.setdefault(name, []).append(result)
            except Unavailable as reason:
                if name == OURS:
                    raise
                refusals[name] = str(reason)
    yield from figures(results, refusals)
