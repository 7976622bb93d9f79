"""Workloads are cross-compiled and profiles are judged on the host. The guest only records."""

import functools
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from guest.kernel import Kernel  # noqa: E402
from guest.remote import Remote, arm64_root  # noqa: E402
from harness import stacks  # noqa: E402
from harness.profiler import PROGRAM  # noqa: E402
from harness.workloads import SOURCES, compile_workload  # noqa: E402

CROSS = "aarch64-linux-gnu-"


@pytest.fixture(scope="session")
def root() -> Path:
    folder = arm64_root()
    stacks.other_roots.append(folder)
    return folder


@pytest.fixture(scope="session")
def guest(root: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Remote]:
    version, dash, flavour = os.environ.get("ARM64_KERNEL", "6.1").partition("-")
    kernel = Kernel(version, "arm64", dash + flavour)
    remote = Remote(kernel, root, tmp_path_factory.mktemp("shared"))
    try:
        remote.put(PROGRAM, Path("/usr/bin/cbpfprof"))
        yield remote
    finally:
        remote.close()


@pytest.fixture(scope="session")
def workload(guest: Remote, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """As in the end-to-end tests. The program has the same path here and in the guest."""
    folder = tmp_path_factory.mktemp("workloads")
    return functools.cache(lambda *how: guest.put(compile_workload(folder, *how, cross=CROSS)))


@pytest.fixture(scope="session")
def go_workload(guest: Remote, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    environment = {**os.environ, "GOFLAGS": "-buildvcs=false", "GOTOOLCHAIN": "local"}
    environment |= {"GOARCH": "arm64", "CGO_ENABLED": "1", "CC": f"{CROSS}gcc"}

    @functools.cache
    def build(package: str, *flags: str) -> Path:
        program = tmp_path_factory.mktemp("go") / package
        command = ["go", "build", *flags, "-o", program, f"./{package}"]
        subprocess.run(command, cwd=SOURCES / "go", env=environment, check=True)
        return guest.put(program)

    return build
