"""A distribution's programs, at work without end in a PID namespace that holds nothing else."""

import os
import shlex
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.isolation import UNSHARE
from harness.processes import Child
from harness.programs import PHP_ROUND, PYTHON_ROUND, SQL_ROUND

from ._common import Unavailable, proc_fields
from ._peak import children

SQL = SQL_ROUND.format(rows=5000) + "DROP TABLE t;"
PYTHON = f"import json, re, zlib\nwhile True:{PYTHON_ROUND}    print(flush=True)"
# name: the arguments, and the field of /proc/PID/io that grows with the work done
PROGRAMS = {
    "sqlite3": ([":memory:"], "syscw"),
    "xz": (["-T1", "-3", "-cfk", *["/usr/bin/python3"] * 2000], "rchar"),
    "python3": (["-c", PYTHON], "wchar"),
    "php": (["-r", f"while (true) {{{PHP_ROUND} echo 1; }}"], "wchar"),
}


class Load:
    """The programs stand still except in `run`, so each tool sees the same seconds of work."""

    def __init__(self, init_pid: int) -> None:
        self.init_pid = init_pid
        self.pids: dict[str, int] = {}
        deadline = time.monotonic() + 10
        while len(self.pids) < len(PROGRAMS):
            if time.monotonic() > deadline:
                raise RuntimeError(f"only {list(self.pids)} started")
            time.sleep(0.05)
            names = {Path(f"/proc/{p}/comm").read_text().strip(): p for p in children(init_pid)}
            self.pids = {name: names[name] for name in PROGRAMS if name in names}

    def _signal(self, number: int) -> None:
        for pid in self.pids.values():
            os.kill(pid, number)

    def _work(self) -> list[int]:
        return [
            int(proc_fields(Path(f"/proc/{pid}/io"))[PROGRAMS[name][1]])
            for name, pid in self.pids.items()
        ]

    def run(self, seconds: float, wait: Callable[[float], None] = time.sleep) -> list[float]:
        """Each program's work a second."""
        before, start = self._work(), time.monotonic()
        self._signal(signal.SIGCONT)
        wait(seconds)
        self._signal(signal.SIGSTOP)
        took = time.monotonic() - start
        return [(now - then) / took for then, now in zip(before, self._work(), strict=True)]

    def code(self) -> Iterator[tuple[int, range, int, str]]:
        """Each mapping of a file's code: the PID, the addresses, the file offset and the path."""
        for pid in self.pids.values():
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                span, access, offset, _, _, *path = line.split(maxsplit=5)
                if "x" in access and path:
                    start, end = (int(edge, 16) for edge in span.split("-"))
                    yield pid, range(start, end), int(offset, 16), path[0]


def slowdown_percent(rates: list[float], before: list[float], after: list[float]) -> float:
    shares = (2 * rate / (a + b) for rate, a, b in zip(rates, before, after, strict=True))
    return 100 * (1 - statistics.mean(shares))


@contextmanager
def running_load() -> Iterator[Load]:
    if missing := [name for name in PROGRAMS if not Path("/usr/bin", name).exists()]:
        raise Unavailable(f"not installed: {', '.join(missing)}")
    cpus = sorted(os.sched_getaffinity(0))
    lines = ["mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"]
    for index, (name, (arguments, _)) in enumerate(PROGRAMS.items()):
        command = ["taskset", "-c", str(cpus[index % len(cpus)]), f"/usr/bin/{name}", *arguments]
        feed = f"yes {shlex.quote(SQL)} | " if name == "sqlite3" else ""
        lines.append(f"{feed}{shlex.join(command)} >/dev/null &")
    script = "\n".join([*lines, "echo ready; read -r _"])
    namespace = Child(*UNSHARE, "sh", "-c", script, stderr=subprocess.DEVNULL)
    try:
        load = Load(children(namespace.at_gate().pid)[0])
        load.run(1)
        yield load
    finally:
        namespace.stop()
