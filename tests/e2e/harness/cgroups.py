"""cgroup v2 folders with the names that container runtimes give theirs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest


class Cgroups:
    """Paths are relative to a folder of the test's own."""

    def __init__(self, mount: Path) -> None:
        self.top = mount / f"cbpfprof-test-{os.urandom(6).hex()}"

    def make(self, path: str) -> Path:
        (self.top / path).mkdir(parents=True, exist_ok=True)
        return self.top / path

    def move(self, pid: int, path: str) -> None:
        (self.make(path) / "cgroup.procs").write_text(str(pid))

    def prefix(self, path: str) -> list[str]:
        """Goes before a command that is to run in `path`."""
        return ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(self.make(path))]

    def label(self, path: str) -> str:
        return f"/{self.top.name}/{path}"


def new_container_id() -> str:
    return os.urandom(32).hex()


@contextmanager
def own_cgroups() -> Iterator[Cgroups]:
    """Their processes must have ended by the end of the block."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        pytest.skip("no writable cgroup v2 file system")
    if (roots[0] / "cgroup.type").exists():
        pytest.skip("the root of the cgroup tree is not mounted, so true paths are not known")
    cgroups = Cgroups(roots[0])
    try:
        yield cgroups
    finally:
        for folder, _, _ in os.walk(cgroups.top, topdown=False):
            os.rmdir(folder)
