"""Finds Inferno, another program that draws folded stacks."""

import shutil
from pathlib import Path


def find_inferno(program: Path) -> str | None:
    """On PATH, or where `make bench` puts it, beside our own `program`."""
    name = "inferno-flamegraph"
    return shutil.which(name) or shutil.which(name, path=program.parent / "inferno/bin")
