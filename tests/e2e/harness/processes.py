"""Child processes that a test talks to through pipes, and that end with the test."""

import contextlib
import os
import select
import signal
import subprocess
from typing import Any

TIMEOUT_S = 120


class Child(subprocess.Popen):
    """Leads its own process group. Its stdin and stdout are unbuffered pipes."""

    def __init__(self, *command: object, **options: Any) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        super().__init__([str(word) for word in command], start_new_session=True, **pipes | options)

    def read_line(self) -> str:
        assert select.select([self.stdout], [], [], TIMEOUT_S)[0], f"{self.args} is silent"
        return self.stdout.readline().decode().rstrip("\n")

    def at_gate(self) -> "Child":
        """Waits until a workload has reached gate()."""
        assert self.read_line() == "ready", f"{self.args} did not reach its gate"
        return self

    def release(self) -> None:
        self.stdin.write(b"\n")

    def finish(self) -> str:
        """Opens every gate, waits for a clean exit, and returns the rest of the output."""
        output, _ = self.communicate(timeout=TIMEOUT_S)
        assert self.returncode == 0, f"{self.args} ended with {self.returncode}"
        return output.decode()

    def stop(self) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.__exit__(None, None, None)
