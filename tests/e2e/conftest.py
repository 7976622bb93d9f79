"""Fixtures for the end-to-end tests. The whole run is moved into its own PID namespace."""

import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("harness")

from harness import isolation  # noqa: E402
from harness.processes import Child  # noqa: E402
from harness.profiler import PROGRAM, Profiler, need_privileges  # noqa: E402
from harness.workloads import compile_workload  # noqa: E402


def pytest_configure(config: pytest.Config) -> None:
    if not PROGRAM.exists():
        raise pytest.UsageError(f"{PROGRAM} does not exist: run make, or set CBPFPROF")
    if not isolation.is_isolated() and isolation.can_isolate():
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        isolation.restart_isolated(["-m", "pytest", *config.invocation_params.args])


@pytest.fixture
def cbpfprof(tmp_path: Path) -> Profiler:
    return Profiler(tmp_path)


@pytest.fixture
def privileged() -> None:
    """Skips the test where nothing can be sampled. record() and recording() do so themselves."""
    need_privileges()


@pytest.fixture(scope="session")
def workload(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """workload("spin", "-no-pie") is the path of tests/workloads/spin.c, compiled."""
    return functools.partial(compile_workload, tmp_path_factory.mktemp("workloads"))


@pytest.fixture
def spawn() -> Iterator[Callable[..., Child]]:
    """spawn(program, arguments...) starts a process that does not outlive the test."""
    children: list[Child] = []

    def start(*command: object, **options: Any) -> Child:
        children.append(Child(*command, **options))
        return children[-1]

    yield start
    for child in children:
        child.stop()


@pytest.fixture
def tool() -> Callable[[str], str]:
    """tool("go") is the program's path, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")
