"""Runs `cbpfprof agent` for the length of a `with` block."""

import re
import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .processes import SLOWNESS, Child
from .profiler import PROGRAM, need_privileges
from .receivers import DIRECT

PATIENCE_S = 60 * SLOWNESS


class Agent:
    """`with Agent(tmp_path, "--store", folder) as agent:` returns once it is sampling.

    `prefix` is a wrapper that execs, such as setpriv. `options` go to Popen.
    """

    def __init__(
        self, folder: Path, *flags: object, prefix: Sequence[object] = (), **options: Any
    ) -> None:
        need_privileges()
        self._log_path = Path(tempfile.mkdtemp(prefix="agent-", dir=folder)) / "log"
        with self._log_path.open("wb") as stderr:
            command = [*prefix, PROGRAM, "agent", *flags]
            self.process = Child(*command, cwd=folder, stderr=stderr, **options)
        self.pid = self.process.pid
        try:
            self.wait_for_log("info: started")
        except BaseException:
            self.kill()
            raise

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        return self._log_path.read_text()

    @property
    def address(self) -> str:
        """HOST:PORT, with the real port after --listen 127.0.0.1:0."""
        return re.findall(r"listening on http://(\S+)", self.log)[0]

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def fetch(self, path: str) -> bytes:
        with DIRECT.open(self.url + path, timeout=PATIENCE_S) as reply:
            return reply.read()

    def metrics(self) -> dict[str, float]:
        """By name and labels, without the common prefix."""
        lines = self.fetch("/metrics").decode().splitlines()
        rows = (line.removeprefix("cbpfprof_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in rows}

    def wait_for_log(self, pattern: str, count: int = 1) -> str:
        """Returns the line in which the regular expression matches for the `count`th time."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            has_ended = self.process.poll() is not None
            lines = [line for line in self.log.splitlines() if re.search(pattern, line)]
            if len(lines) >= count:
                return lines[count - 1]
            assert not has_ended, f"the agent ended without {pattern!r}:\n{self.log}"
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{self.log}"
            time.sleep(0.01)

    def reload(self) -> str:
        """Sends SIGHUP, and returns the line that says "reloaded" or "reload failed"."""
        outcome = "info: reloaded|error: reload failed"
        count = len(re.findall(outcome, self.log))
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_log(outcome, count + 1)

    def stop(self, number: int = signal.SIGTERM) -> None:
        """Waits for a clean exit, by which the open interval is stored and pushed."""
        self.process.send_signal(number)
        assert self.process.wait(PATIENCE_S) == 0, self.log

    def kill(self) -> None:
        self.process.stop()
