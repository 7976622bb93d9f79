"""The guest is the isolation here: the profiler runs in the first PID namespace, as on a host."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conftest import spawn, workload  # noqa: F401
from harness import isolation
from harness.profiler import PROGRAM, Profiler


@pytest.fixture(scope="session", autouse=True)
def _only_in_a_guest() -> None:
    if not Path("/guest/settings").exists():
        pytest.exit("these tests change the whole machine: run them by make test-guests", 2)
    os.environ[isolation.OUTER_NAMESPACE] = "none"


@pytest.fixture
def folder() -> Iterator[Path]:
    """One that any user can write."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture
def cbpfprof(folder: Path) -> Profiler:
    """A copy that any user can run."""
    return Profiler(folder, Path(shutil.copy(PROGRAM, folder)))


@pytest.fixture
def sysctl() -> Iterator[Callable[..., None]]:
    """sysctl(kptr_restrict=2) sets kernel.kptr_restrict until the test ends."""
    before: dict[Path, str] = {}

    def set_values(**values: int) -> None:
        for name, value in values.items():
            path = Path("/proc/sys/kernel", name)
            before.setdefault(path, path.read_text())
            path.write_text(str(value))

    yield set_values
    for path, value in before.items():
        path.write_text(value)
