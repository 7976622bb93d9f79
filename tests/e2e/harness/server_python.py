"""A Flask application under gunicorn, on loopback."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .processes import Child
from .workloads import SOURCES

PYTHON = "/usr/bin/python3"
HANDLER = "list_products"


@contextmanager
def serve(folder: Path, prefix: Sequence[object] = ()) -> Iterator[tuple[str, str]]:
    """Yields the URL and the handler's name. `prefix` goes before the command."""
    finder = "import importlib.util as u; exit(not all(map(u.find_spec, ['flask', 'gunicorn'])))"
    if not shutil.which(PYTHON) or subprocess.run([PYTHON, "-c", finder]).returncode:
        pytest.skip("gunicorn and python3-flask are not installed")
    shutil.copy(SOURCES / "web_app.py", folder)
    command = [PYTHON, "-B", "-m", "gunicorn", "--bind", "127.0.0.1:0", "--preload"]
    command += ["--workers", 2, "--threads", 2, "web_app:app"]
    server = Child(*prefix, *command, cwd=folder, stderr=subprocess.STDOUT)
    try:
        log = ""
        while log.count("Booting worker") < 2:
            line = server.read_line()
            assert line, f"gunicorn did not start: {log}"
            log += line + "\n"
        yield re.search(r"Listening at: (\S+)", log)[1] + "/", HANDLER
    finally:
        server.stop()
