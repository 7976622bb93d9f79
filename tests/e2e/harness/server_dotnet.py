"""Builds and runs a Kestrel server on loopback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .dotnet import DOTNET_SOURCES, WEB, compile_csharp, installations
from .processes import Child

HANDLER = "Shop.Server.Render(int)"


def compile_server(folder: Path) -> Path:
    return compile_csharp(folder / "Server.dll", DOTNET_SOURCES / "Server.cs", framework=WEB)


@contextmanager
def serve(
    folder: Path,
    prefix: Sequence[object] = (),
    *,
    dotnet: Path | None = None,
    program: Path | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields a URL and the method that handles it. `program` is the server, if it is built."""
    candidates = [dotnet] if dotnet else installations().values()
    with_web = [path for path in candidates if (path.parent / "shared" / WEB).is_dir()]
    if not with_web:
        pytest.skip("ASP.NET Core is not installed")
    server = Child(*prefix, with_web[-1], program or compile_server(folder))
    try:
        yield server.read_line() + "/", HANDLER
    finally:
        server.stop()
