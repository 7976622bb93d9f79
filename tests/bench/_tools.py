"""How each profiler is run on the load, and where the stacks that it reports end.

A tool is a function that starts the profiler under the meter, calls `sample` once that is ready,
ends it, and reads its output.
"""

import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.pprof import Profile
from harness.processes import TIMEOUT_S, Child
from harness.stacks import file_offset

from ._common import PROGRAM
from ._interrupt import interrupt
from ._load import Load
from ._meter import Meter

RATE_HZ = 999
GATE = ["--", "sh", "-c", "echo ready; read -r _; true"]
NOWHERE = ("", 0)

Roots = Counter[tuple[str, int]]  # samples, by the file and the offset of their outermost frame


@dataclass(frozen=True)
class Turn:
    folder: Path
    load: Load
    meter: Meter
    sample: Callable[[], None]

    @property
    def pid_list(self) -> str:
        return ",".join(map(str, self.load.pids.values()))

    def sample_until_gate(self, *command: object) -> None:
        tool = self.meter.start(*command, *GATE).at_gate()
        self.sample()
        tool.release()
        self.meter.wait(tool)


@dataclass(frozen=True)
class Output:
    size_bytes: int
    roots: Roots


def await_text(tool: Child, path: Path, text: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while text not in path.read_text():
        if tool.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{tool.args[4:]} did not start: {path.read_text()}")
        time.sleep(0.02)


def cbpfprof(turn: Turn, *flags: str) -> Output:
    path = turn.folder / "out.pb.gz"
    common = ["-q", "-F", RATE_HZ, "-p", turn.pid_list, "--pprof", path]
    turn.sample_until_gate(PROGRAM, *flags, *common)
    roots = Roots()
    for sample in Profile(path).samples:
        root = sample.frames[-1]
        roots[(root.mapping.path, file_offset(root)) if root.mapping else NOWHERE] += sample.count
    return Output(path.stat().st_size, roots)


def _place(code: list[tuple[int, range, int, str]], pid: int, address: int) -> tuple[str, int]:
    for owner, addresses, offset, path in code:
        if owner == pid and address in addresses:
            return path, address - addresses.start + offset
    return NOWHERE


def perf(call_graph: str, turn: Turn) -> Output:
    data, text = turn.folder / "perf.data", turn.folder / "perf.txt"
    record = ["perf", "record", "-q", "--no-buildid-cache", "-F", RATE_HZ, "-o", data]
    turn.sample_until_gate(*record, "--call-graph", call_graph, "-p", turn.pid_list)
    with text.open("wb") as file:
        script = ["perf", "script", "-i", data]
        turn.meter.wait(turn.meter.start(*script, stdout=file, stderr=subprocess.DEVNULL))
    code, roots = list(turn.load.code()), Roots()
    for stack in text.read_text(errors="replace").strip().split("\n\n"):
        place = NOWHERE
        frames = re.sub(r"\n\s+f{16} .*$", "", stack)  # libunwind can add one past the entry
        if root := re.search(r"\n\s+([0-9a-f]+) .*\((.*)\)$", frames):
            # Some versions print addresses, and others offsets in the file.
            place = _place(code, int(stack.split()[1]), int(root[1], 16))
            if place[0] != root[2]:
                place = (root[2], int(root[1], 16))
        roots[place] += 1
    return Output(data.stat().st_size, roots)


def bpftrace(turn: Turn) -> Output:
    path = turn.folder / "bpftrace.txt"
    wanted = " || ".join(f"pid == {pid}" for pid in turn.load.pids.values())
    script = f"profile:hz:{RATE_HZ} /{wanted}/ {{ @[pid, kstack, ustack(perf)] = count(); }}"
    script += ' interval:ms:100 /@said < 2/ { @said++; printf("ready\\n"); }'
    # At its defaults it drops all but 4,096 stacks, and reads the symbols anew for each frame.
    settings = {"BPFTRACE_CACHE_USER_SYMBOLS": "1", "BPFTRACE_MAP_KEYS_MAX": "32768"}
    settings["BPFTRACE_MAX_MAP_KEYS"] = "32768"
    command = ["bpftrace", "-q", "-B", "line", "-e", script]
    with path.open("wb") as file:
        streams = {"stdout": file, "stderr": subprocess.DEVNULL}
        tool = turn.meter.start(*command, env=os.environ | settings, **streams)
    await_text(tool, path, "ready\nready\n")  # by the second, every probe is attached
    turn.sample()
    interrupt(tool)
    turn.meter.wait(tool)
    code, roots = list(turn.load.code()), Roots()
    entries = re.findall(r"^@\[(\d+),(.*?)\]: (\d+)$", path.read_text(), re.MULTILINE | re.DOTALL)
    for pid, stack, count in entries:
        addresses = re.findall(r"^\t([0-9a-f]+) ", stack, re.MULTILINE)
        place = _place(code, int(pid), int(addresses[-1], 16)) if addresses else NOWHERE
        roots[place] += int(count)
    return Output(path.stat().st_size, roots)
