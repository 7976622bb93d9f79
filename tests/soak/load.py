"""Bursts of short-lived work, with rests between them."""

import contextlib
import itertools
import re
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.server_python import PYTHON
from harness.workloads import NO_FRAME_POINTERS, SOURCES, compile_workload

BURST_PERIOD_S = 1.25
FORKS, LIBRARIES = 100, 50


@dataclass(frozen=True)
class Burst:
    name: str
    command: list[object]
    stack: str  # a pattern for a whole, named, folded stack of it
    size: int = 1

    def is_in(self, stacks: Counter[str]) -> bool:
        return any(re.search(self.stack, s) for s in stacks if "[truncated]" not in s)


def prepare(folder: Path, storms: Path) -> list[Burst]:
    library = compile_workload(
        folder, "plugin", NO_FRAME_POINTERS, "-shared", "-fPIC", "-DHOT=hot_XXXXXXXXXXXX"
    )
    source = shutil.copy(SOURCES / "deep_java.java", folder)
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    javac = ["javac", *(f"-J{flag}" for flag in java[1:])]
    subprocess.run([*javac, "-d", folder, source], check=True)
    forks = Burst(
        "forks", [storms, "forks", FORKS], r"__libc_start_main.*;main;in_storm_child", FORKS
    )
    libraries = Burst(
        "libraries",
        [storms, "libraries", LIBRARIES, library, folder],
        r"__libc_start_main.*;main;.*run_library;plugin_run;hot_\d{12}",
        LIBRARIES,
    )
    runtimes = [
        Burst("Python", [PYTHON, SOURCES / "deep_python.py", 0.15], r"descend_1;descend_0;spin"),
        Burst("PHP", ["php", "-n", SOURCES / "deep_php.php", 0.15], r"Deep::level2;Deep::level1"),
        Burst("Node", ["node", SOURCES / "deep_node.js", 0.2], r"level1;level0;spin"),
        Burst("Java", [*java, "-cp", folder, "Deep", 0.2], r"Deep.descend28.*;Deep.descend29"),
    ]
    return [burst for runtime in runtimes for burst in (libraries, forks, runtime)]


class Load(threading.Thread):
    """Ends early only if a burst fails."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._storms = compile_workload(folder, "storms", NO_FRAME_POINTERS)
        self.bursts = prepare(folder, self._storms)
        self.done: Counter[str] = Counter()
        self._stopping = threading.Event()
        self._gate, self._busy = threading.Lock(), threading.Lock()

    def run(self) -> None:
        for burst in itertools.cycle(self.bursts):
            due = time.monotonic() + BURST_PERIOD_S
            with self._gate:
                pass
            with self._busy:
                subprocess.run(list(map(str, burst.command)), stdout=subprocess.DEVNULL, check=True)
            self.done[burst.name] += burst.size
            if self._stopping.wait(max(due - time.monotonic(), 0)):
                return

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._gate, self._busy:
            yield

    def renew_program(self) -> None:
        """The storms go on from a file that no worker has read yet."""
        copy = self._storms.with_suffix(".new")
        # Written by us, it could be open in a child between fork and exec, and so refuse to run.
        subprocess.run(["cp", self._storms, copy], check=True)
        copy.replace(self._storms)

    def missing_from(self, stacks: Counter[str]) -> set[str]:
        return {burst.name for burst in self.bursts if not burst.is_in(stacks)}

    def stop(self) -> None:
        self._stopping.set()
        self.join()
