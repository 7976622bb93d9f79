"""Builds the Java workloads, and runs the JDK's own HTTP server on loopback."""

import functools
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .processes import Child
from .workloads import SOURCES, build_once

HANDLER = "shop.Server.handleRequest(com.sun.net.httpserver.HttpExchange)"
JAVA_SOURCES = SOURCES / "java"


@functools.cache
def major_version(java: str) -> int:
    """Java 8 calls itself 1.8."""
    text = subprocess.run([java, "-version"], capture_output=True, text=True, check=True).stderr
    return int(re.findall(r'version "(?:1\.)?(\d+)', text)[0])


def compile_java(folder: Path, *names: str) -> Path:
    """Classes of the package `shop`, for every version under test. Returns their class path."""
    javac = shutil.which("javac") or pytest.skip("javac is not installed")
    sources = [JAVA_SOURCES / "shop" / f"{name}.java" for name in names]
    quick = ["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
    command = [javac, *quick, "--release", "8", "-Xlint:-options", "-d", folder, *sources]
    return build_once(folder, sources, lambda: subprocess.run(command, check=True))


@contextmanager
def serve(
    folder: Path, prefix: Sequence[object] = (), *, java: str = "java", classes: Path | None = None
) -> Iterator[tuple[str, str]]:
    """Yields a URL and the method that handles it. `classes` holds shop.Server, if it is built."""
    classes = classes or compile_java(folder / "java-server", "Server")
    server = Child(*prefix, java, "-cp", classes, "shop.Server")
    try:
        yield f"http://127.0.0.1:{int(server.read_line())}/", HANDLER
    finally:
        server.stop()
