"""Ending a profiler as Ctrl-C does."""

import os
import signal
import time
from pathlib import Path

from harness.processes import Child

from ._common import proc_fields

MAX_SIGNALS = 3
PATIENCE_S = 1


def is_polling_bpftrace(pid: int) -> bool:
    folder = Path(f"/proc/{pid}")
    is_bpftrace = proc_fields(folder / "status")["Name"] == "bpftrace"
    return is_bpftrace and "poll" in (folder / "wchan").read_text()


def interrupt(tool: Child) -> None:
    """bpftrace 0.17 misses a SIGINT that comes between two polls. A second one is safe only while
    it polls: once it prints, that kills it."""
    for _ in range(MAX_SIGNALS):
        os.killpg(tool.pid, signal.SIGINT)
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if not is_polling_bpftrace(tool.pid):
                return
