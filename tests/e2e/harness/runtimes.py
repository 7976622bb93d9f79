"""The versions of a runtime to test: the system's, and those that `make test-runtimes` installs."""

import os
import shutil
from pathlib import Path

PROGRAMS = {"python": "python3", "php": "php", "nodejs": "node", "openjdk": "java"}
PROGRAMS |= {"erlang": "erl"}

# A command with one of these words has that runtime's walker loaded.
WALKED = ["python", "php", "node", "java", "ruby", "perl", "dotnet", "erl", "luajit"]


def versions(package: str) -> dict[str, str]:
    """Programs by test id. Python's system version is the distribution's own, not a shim."""
    program = PROGRAMS.get(package, package)
    search = "/usr/bin" if package == "python" else None
    found = {"system": shutil.which(program, path=search) or program}
    if folder := os.environ.get("CBPFPROF_RUNTIMES"):
        for path in sorted(Path(folder).glob(f"{package}-*/bin/{program}")):
            found[path.parent.parent.name] = str(path)
    return found
