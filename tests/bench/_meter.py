"""The CPU time and memory of a tool with all of its processes, by a cgroup made for them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.processes import Child

from ._agent import bpf_ns
from ._common import Unavailable, proc_fields
from ._peak import MIB, map_bytes, status_bytes

LAUNCHERS = {"sh", "nsenter"}
PF_FORKNOEXEC = 0x40


def _own_peak_bytes(pid: int) -> int:
    """Between fork and exec, a process shows its parent's memory."""
    try:
        flags = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6])
    except OSError:
        return 0
    is_launcher = proc_fields(Path(f"/proc/{pid}/status")).get("Name") in LAUNCHERS
    return 0 if is_launcher or flags & PF_FORKNOEXEC else status_bytes(pid, "VmHWM")


class Meter:
    def __init__(self, cgroup: Path) -> None:
        self.cgroup = cgroup
        self.children: list[Child] = []
        self.resident_bytes = self.map_bytes = self.bpf_ns = 0

    def start(self, *command: object, **options: Any) -> Child:
        enter = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', self.cgroup]
        self.children.append(Child(*enter, *command, **options))
        return self.children[-1]

    def pids(self) -> list[int]:
        return list(map(int, (self.cgroup / "cgroup.procs").read_text().split()))

    def look(self) -> None:
        self.resident_bytes = max(self.resident_bytes, sum(map(_own_peak_bytes, self.pids())))

    def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.25))
            self.look()

    def read_bpf(self) -> None:
        """For the end of sampling, while the tool still holds its programs and maps."""
        for pid in self.pids():
            with suppress(FileNotFoundError):  # a worker that has just ended
                self.bpf_ns += bpf_ns(pid)
                self.map_bytes += map_bytes(pid)

    def wait(self, child: Child) -> None:
        while child.poll() is None:
            self.look()
            time.sleep(0.005)
        if child.returncode:
            raise RuntimeError(f"{child.args[4:]} ended with {child.returncode}")

    @property
    def cpu_ms(self) -> float:
        fields = dict(map(str.split, (self.cgroup / "cpu.stat").read_text().splitlines()))
        return int(fields["usage_usec"]) / 1e3 + self.bpf_ns / 1e6

    @property
    def memory_mib(self) -> float:
        return (self.resident_bytes + self.map_bytes) / MIB


@contextmanager
def metered() -> Iterator[Meter]:
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        raise Unavailable("no writable cgroup v2 file system")
    meter = Meter(roots[0] / f"cbpfprof-bench-{os.urandom(6).hex()}")
    meter.cgroup.mkdir()
    try:
        yield meter
    finally:
        for child in meter.children:
            child.stop()
        deadline = time.monotonic() + 10
        while "populated 1" in (meter.cgroup / "cgroup.events").read_text():
            if time.monotonic() > deadline:
                raise RuntimeError(f"processes are left in {meter.cgroup}")
            time.sleep(0.01)
        meter.cgroup.rmdir()
