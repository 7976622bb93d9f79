"""BPF time for a 30-frame stack of each runtime, and the agent's cost beside a server of each.

A runtime's stack has native frames too. It is compared with 30 native frames from tables, in turns,
as `bpf_time` measures those. The agent is measured as in `agent`, with each server in a container's
namespaces and under wrk, and then beside the deep stack of every runtime at once.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import dotnet
from harness.processes import Child
from harness.servers import all_under_load
from harness.workloads import NO_FRAME_POINTERS, SOURCES, compile_workload

from . import agent, bpf_time
from ._common import PROGRAM, Figure, Unavailable

FRAMES = 30
ROUNDS = 3
WARM_UP_S = 3
LIFE_S = 600


def workloads(folder: Path) -> dict[str, tuple[list[object], str]]:
    """Each one's command, and what the names of its deep frames hold."""
    subprocess.run(["javac", "-d", folder, SOURCES / "deep_java.java"], check=True)
    found = {
        "CPython": (["/usr/bin/python3", SOURCES / "deep_python.py"], "descend_"),
        "PHP": (["php", SOURCES / "deep_php.php"], "Deep::level"),
        "V8": (["node", SOURCES / "deep_node.js"], "level"),
        "HotSpot": (["java", "-XX:-Inline", "-cp", folder, "Deep"], "Deep.descend"),
        "Ruby": (["ruby", "--disable-gems", SOURCES / "deep_ruby.rb"], "Deep#level"),
        "Perl": (["perl", SOURCES / "deep_perl.pl"], "main::level"),
        "Erlang": (["escript", SOURCES / "deep_erlang.erl"], ":level"),
        "LuaJIT": (["luajit", SOURCES / "deep_luajit.lua"], "level"),
    }
    if installed := list(dotnet.installations().values()):
        program = dotnet.compile_csharp(folder / "Deep.dll", SOURCES / "deep_dotnet.cs")
        found[".NET"] = [installed[-1], program], "Deep.Descend"
    return found


def microseconds(folder: Path, workers: list[Child], mark: str) -> float:
    def count_samples(folded: str) -> int:
        rows = [line.rsplit(" ", 1) for line in folded.splitlines()]
        deep = sum(int(count) for stack, count in rows if stack.count(mark) >= 20)
        taken = json.loads((folder / "stats").read_text())["samples_taken"]
        if deep < 0.9 * taken:
            raise RuntimeError(f"only {deep} of {taken} stacks held {mark}")
        return taken

    pids = ",".join(str(worker.pid) for worker in workers)
    command = [PROGRAM, "-F", bpf_time.RATE_HZ, "-p", pids]
    command += ["--folded", "-", "--stats", folder / "stats"]
    return bpf_time.microseconds_a_sample(command, workers, count_samples)


def bpf_figures(folder: Path) -> Iterator[Figure]:
    native = compile_workload(folder, "deep", NO_FRAME_POINTERS)
    for name, (command, mark) in workloads(folder).items():
        with bpf_time.bpf_statistics(), ExitStack() as cleanup:
            workers = []
            for cpu in os.sched_getaffinity(0):
                workers.append(Child("taskset", "-c", cpu, *command, LIFE_S))
                cleanup.callback(workers[-1].stop)
            time.sleep(WARM_UP_S)
            bpf_time.stop_all(workers)
            natives = bpf_time.stopped_workers(cleanup, native, FRAMES)
            rounds = [
                (
                    microseconds(folder, workers, mark),
                    bpf_time.ours(folder, natives, FRAMES, "auto"),
                )
                for _ in range(ROUNDS)
            ]
        yield Figure(f"BPF time a sample, {name}", "µs", [own for own, _ in rounds])
        yield Figure("the same, to a native stack", "x", [a / b for a, b in rounds], 2.5, 1.5)


def measure(folder: Path) -> Iterator[Figure]:
    for tool in ("javac", "node", "php", "wrk", "ruby", "perl", "escript", "luajit"):
        if not shutil.which(tool):
            raise Unavailable(f"{tool} is not installed")
    yield from bpf_figures(folder)
    with all_under_load(folder):
        percent, mib = agent.cost(folder / "store", [])
    yield Figure("agent, four runtimes: CPU", "%", [percent], must=0.3)
    yield Figure("agent, four runtimes: memory", "MiB", [mib], must=50)
    commands = [[*map(str, command), str(LIFE_S)] for command, _ in workloads(folder).values()]
    percent, mib = agent.cost(folder / "store of all", commands)
    yield Figure(f"agent, {len(commands)} runtimes: CPU", "%", [percent])
    yield Figure(f"agent, {len(commands)} runtimes: memory", "MiB", [mib], must=45)
