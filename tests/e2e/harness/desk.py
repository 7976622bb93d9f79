"""Where the manual's examples run: a scratch folder with stand-ins for what they name, in network
and mount namespaces of its own. It has loopback alone, and the root file system is read-only."""

import functools
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .agent import Agent
from .made_profile import Frame, Line, write_profile
from .probes import copy_libc
from .processes import TIMEOUT_S, Child
from .profiler import PROGRAM, Profiler
from .server_java import compile_java
from .workloads import compile_workload

FOLDED = "main;hash 40\nmain;walk;hash 20\nmain;walk 30\n[truncated];hash 6\n[lost] 4\n"
TEXTS = {
    ".py": "for _ in range(8):\n    sorted(range(200000), key=lambda n: -n)\n",
    ".js": "while (process.cpuUsage().user < 300e3);\n",
    ".php": "<?php for ($i = 0; $i < 1500000; $i++) md5((string) $i);\n",
    ".pl": "1 while (times)[0] < 0.3;\n",
    ".rb": "nil while Process.times.utime < 0.4\n",
    ".lua": "while os.clock() < 0.3 do end\n",
    ".c": "int main(void) { for (volatile long i = 0; i < 300000000; i++) {} }\n",
    ".folded": FOLDED,
}


@dataclass(frozen=True)
class World:
    """What all desks share. `folder` holds app, nginx, a profile of app and a store of nginx."""

    folder: Path
    pid: int  # of nginx, a copy of app that runs throughout
    time_zone: str  # in which the store was written at 03:12


@contextmanager
def make_world(folder: Path) -> Iterator[World]:
    app = compile_workload(folder, "app", "-g")
    shutil.copy(app, folder / "app")
    # `--heap -p` probes the C library, so the server has a copy of its own.
    libraries = {"LD_LIBRARY_PATH": str(copy_libc(folder).parent)}
    server = Child(shutil.copy(app, folder / "nginx"), 10**8, env=os.environ | libraries)
    try:
        minutes_west = (int(time.time()) // 60 - (3 * 60 + 12)) % (24 * 60)
        flags = ["--store", folder / "store", "-p", server.pid, "-F", 997, "--label", "pod=api-0"]
        with Agent(folder, *flags) as agent:
            Profiler(folder).record("--", folder / "app").path.rename(folder / "app.pb.gz")
            agent.stop()
        yield World(folder, server.pid, f"DOC+{minutes_west // 60}:{minutes_west % 60:02}")
    finally:
        server.stop()


class Desk:
    def __init__(self, world: World, folder: Path) -> None:
        self.world, self.folder = world, folder
        self._services: list[tuple[Child, Path]] = []
        for store in ("var/lib/cbpfprof", "srv/profiles"):
            shutil.copytree(world.folder / "store", folder / store)
        (folder / "srv/app").symlink_to(world.folder / "nginx")
        (folder / "app").symlink_to(world.folder / "app")
        (folder / "Makefile").write_text("all:\n\t./app\n")
        for name in ("bin", "debug", "srv/debug", "opt/app/debug", "etc/cbpfprof"):
            (folder / name).mkdir(parents=True)
        (folder / "bin/cbpfprof").symlink_to(PROGRAM)
        setup = 'ip link set lo up && mount --bind "$0" "$0" && mount -o remount,bind,ro /'
        gate = "echo ready && read -r _"
        self._holder = Child(
            "unshare", "--net", "--mount", "sh", "-c", f"{setup} && {gate}", folder
        ).at_gate()

    def __enter__(self) -> "Desk":
        return self

    def __exit__(self, *_: object) -> None:
        for child in [*(service for service, _ in self._services), self._holder]:
            child.stop()

    def provide(self, name: str) -> None:
        """Makes a stand-in for a file that an example reads, if its name is of a known kind."""
        path, shared = self.folder / name, self.world.folder
        heap = [(4096, [Frame([Line("alloc")]), Frame([Line("main")])])]
        perf = f"perf record -g -p {self.world.pid} -o perf.data -- sleep 0.3"
        leaky = functools.partial(compile_workload, self.folder, "leaks/leaky.c", "-g")
        makers: dict[str, Callable[[], object]] = {
            r"heap\.pb\.gz": lambda: write_profile(
                path, heap, sample_type=("alloc_space", "bytes")
            ),
            r"leak\.pb\.gz": lambda: self.run(f"cbpfprof --heap -o {name} -- {leaky()} 1"),
            r"[\w-]+\.pb\.gz": lambda: shutil.copy(shared / "app.pb.gz", path),
            r"perf\.data": lambda: self.run(perf),
            r"\./names": lambda: path.symlink_to(compile_workload(shared, "names.cc", "-g")),
            r"\./leaky": lambda: path.symlink_to(leaky()),
            r"classes": lambda: compile_java(path, "Chain", "Phase"),
            rf"[\w-]+({'|'.join(map(re.escape, TEXTS))})": lambda: path.write_text(
                TEXTS[path.suffix]
            ),
        }
        for pattern, make in makers.items():
            if re.fullmatch(pattern, name) and not path.exists():
                make()

    def _start(self, command: str, **streams: object) -> Child:
        home = str(self.folder)
        environment = {"HOME": home, "TMPDIR": home, "TZ": self.world.time_zone}
        environment["PATH"] = f"{home}/bin:{os.environ['PATH']}"
        environment["CBPFPROF_STORE"] = f"{home}/var/lib/cbpfprof"
        shell = ["bash", "-o", "pipefail", "-c", f'cd "$HOME" && {command}']
        enter = ["nsenter", "--net", "--mount", "-t", self._holder.pid]
        return Child(*enter, *shell, env=environment, stdin=subprocess.DEVNULL, **streams)

    def run(self, command: str) -> bytes:
        """Returns its stdout."""
        # Into a pipe, perf record would write its recording.
        with (self.folder / "stdout").open("wb") as stdout:
            child = self._start(command, stdout=stdout, stderr=subprocess.PIPE)
        try:
            _, stderr = child.communicate(timeout=TIMEOUT_S)
        finally:
            child.stop()
        said = stderr.decode(errors="replace")
        assert child.returncode == 0, f"{command}\nended with {child.returncode}:\n{said}"
        return (self.folder / "stdout").read_bytes()

    def serve(self, command: str, greeting: str) -> None:
        """Starts a command that runs until Ctrl-C, and waits until it has printed `greeting`."""
        log = self.folder / f"service-{len(self._services)}.log"
        with log.open("wb") as output:
            service = self._start(f"exec env {command}", stdout=output, stderr=output)
        self._services.append((service, log))
        deadline = time.monotonic() + TIMEOUT_S
        while greeting not in log.read_text():
            is_waiting = service.poll() is None and time.monotonic() < deadline
            assert is_waiting, f"{command}\ndid not start:\n{log.read_text()}"
            time.sleep(0.02)

    def interrupt_services(self) -> None:
        for service, log in self._services:
            service.send_signal(signal.SIGINT)
            assert service.wait(TIMEOUT_S) == 0, log.read_text()
