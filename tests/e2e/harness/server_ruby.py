"""A servlet under WEBrick, on loopback."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .processes import Child
from .workloads import SOURCES

HANDLER = "Shop::Orders#do_GET"


def _library() -> str:
    """WEBrick is all Ruby, so the system's serves every version."""
    finder = ["ruby", "-e", "print File.dirname(Gem.find_files('webrick.rb').fetch(0))"]
    found = shutil.which("ruby") and subprocess.run(finder, capture_output=True, text=True).stdout
    return found or pytest.skip("ruby-webrick is not installed")


@contextmanager
def serve(
    folder: Path, prefix: Sequence[object] = (), ruby: Sequence[object] = ("ruby",)
) -> Iterator[tuple[str, str]]:
    """Yields the URL and the handler's name. `prefix` goes before the command."""
    server = Child(*prefix, *ruby, "-I", _library(), SOURCES / "ruby/server.rb", cwd=folder)
    try:
        yield f"http://127.0.0.1:{int(server.read_line())}/", HANDLER
    finally:
        server.stop()
