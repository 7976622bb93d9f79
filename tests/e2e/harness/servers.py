"""A server of each runtime, each in a container's namespaces and under wrk."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from . import server_java, server_node, server_php, server_python
from .processes import Child

CONTAINER = ["unshare", "--pid", "--mount-proc", "--uts", "--ipc", "--fork", "--kill-child"]


@contextmanager
def all_under_load(folder: Path) -> Iterator[list[str]]:
    """Yields the names of their handlers."""
    wrk = shutil.which("wrk") or pytest.skip("wrk is not installed")
    with ExitStack() as cleanup:
        servers = [
            cleanup.enter_context(module.serve(folder, CONTAINER))
            for module in (server_java, server_node, server_php, server_python)
        ]
        for url, _ in servers:
            load = Child(wrk, "-t1", "-c2", "-d1h", url, stdout=subprocess.DEVNULL)
            cleanup.callback(load.stop)
        yield [handler for _, handler in servers]
