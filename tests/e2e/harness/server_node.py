"""A Node HTTP server on loopback, started with no flags."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .processes import Child
from .workloads import SOURCES

HANDLER = "handleRequest"


@contextmanager
def serve(
    folder: Path, prefix: Sequence[object] = (), *, node: str = "node"
) -> Iterator[tuple[str, str]]:
    """Yields a URL and the function that handles it."""
    program = shutil.which(node) or pytest.skip(f"{node} is not installed")
    server = Child(*prefix, program, SOURCES / "server.js", "serve", cwd=folder)
    try:
        yield f"http://127.0.0.1:{server.read_line()}/", HANDLER
    finally:
        server.stop()
