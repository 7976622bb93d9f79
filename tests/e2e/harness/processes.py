"""Child processes that a test talks to through pipes, and that end with the test."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any

# Above 1 on a slow machine, such as an emulated one. It stretches waits. It also lowers the rate of
# tests whose stack copies would otherwise outrun the workers there.
SLOWNESS = int(os.environ.get("CBPFPROF_TEST_SLOWNESS", 1))
TIMEOUT_S = 120 * SLOWNESS


def wait_until(condition: Callable[[], Any]) -> Any:
    """Returns the first result that is true."""
    deadline, pause_s = time.monotonic() + TIMEOUT_S, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.1, 0.02)
    return result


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
