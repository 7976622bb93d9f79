"""Builds the Go workloads with the `go` that is first in PATH, or with a release that it fetches.

CBPFPROF_GO_RELEASES lists the releases, as `make test-go` does. The default is the newest that is
known, of which only the names are tested.
"""

import functools
import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from .workloads import ROOT, build_once

SOURCES = ROOT / "tests/workloads/go"
STRIPPED = "-ldflags=-s -w"
EXTERNAL = f"{STRIPPED} -linkmode=external"
PIE = "-buildmode=pie"

INSTALLED = "local"
_ASKED = os.environ.get("CBPFPROF_GO_RELEASES", "").split()
IS_THOROUGH = bool(_ASKED)
RELEASES = [INSTALLED, *(f"go{number}" for number in _ASKED or ["1.27.0"])]


@functools.cache
def _fetch(installed: str, release: str) -> Path | None:
    command = [installed, "env", "GOROOT"]
    environment = {**os.environ, "GOTOOLCHAIN": release}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    version = Path(result.stdout.strip(), "VERSION")
    # Before Go 1.21, `go` ignores the request.
    if result.returncode or not version.exists() or version.read_text().split()[0] != release:
        return None
    return version.parent


class Go:
    def __init__(self, installed: str, folder: Path, release: str = INSTALLED) -> None:
        self.program, self.folder, self.release = installed, folder, release
        self.environment = {**os.environ, "GOFLAGS": "-buildvcs=false", "GOTOOLCHAIN": "local"}
        if release != INSTALLED:
            root = _fetch(installed, release) or pytest.skip(f"{release} cannot be fetched")
            self.program = str(root / "bin/go")
            # A fetched Go 1.19 builds nothing with its index of packages on.
            if release.startswith("go1.19."):
                self.environment["GODEBUG"] = "goindex=0"
            self.environment["GOROOT"] = str(root)

    def run(self, *arguments: object) -> str:
        command = [self.program, *map(str, arguments)]
        return subprocess.check_output(
            command,
            cwd=SOURCES,
            env=self.environment,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def build(self, package: str, *flags: str) -> Path:
        key = (self.release, package, flags)
        program = self.folder / hashlib.sha256(repr(key).encode()).hexdigest()[:8] / package
        program.parent.mkdir(exist_ok=True)
        command = ["build", *flags, "-o", program, f"./{package}"]
        return build_once(program, key, lambda: self.run(*command))

    def small(self, package: str, *flags: str) -> Path:
        """Without the HTTP server."""
        return self.build(package, "-tags=small", *flags)
