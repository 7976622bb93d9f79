"""What goes wrong around the agent: its receiver, its disk and its workers."""

import contextlib
import errno
import os
import select
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

from bench._common import proc_fields
from bench._peak import children
from harness.receivers import FaultyReceiver, Reply, Request

# A receiver that is down hangs up on the connections that it still has.
REPLIES = {"up": 200, "down": 0, "500": 500, "503": 503, "hanging": None}
PORT = 4040  # not an ephemeral one, which a client could take while the receiver is down
DISK_MIB_A_MINUTE = 2


class Receiver:
    """Counts the samples of the requests that it accepts."""

    url = f"http://127.0.0.1:{PORT}"

    def __init__(self, folder: Path) -> None:
        self.samples = 0
        self.requests: Counter[str] = Counter()
        self._folder, self._lock = folder, threading.Lock()
        self._state = "up"
        self._server = FaultyReceiver(self._answer, port=PORT).start()

    def _answer(self, _: int, request: Request) -> Reply:
        with self._lock:
            state = self._state
            self.requests[state] += 1
            if state == "up":
                self.samples += request.pyroscope_samples(self._folder).total
            self._server.requests.clear()
        return Reply(REPLIES[state])

    def become(self, state: str) -> None:
        was_down, self._state = self._state == "down", state
        if state == "down":
            self._server.stop()
        elif was_down:
            self._server = FaultyReceiver(self._answer, port=PORT).start()


class Disk:
    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self._filler = path, path / "filler"
        path.mkdir()
        size = f"size={round(16 + DISK_MIB_A_MINUTE * minutes)}m"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", path], check=True)

    def fill(self) -> None:
        with self._filler.open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self) -> None:
        self._filler.unlink()

    def unmount(self) -> None:
        subprocess.run(["umount", "--lazy", self.path], check=True)


def is_live_worker(status: dict[str, str]) -> bool:
    return status["Name"] == "cbpfprof-worker" and status["State"][0] != "Z"


def kill_workers(agent_pid: int) -> int:
    """Returns how many were alive before, and dead after."""
    deaths = 0
    for pid in children(agent_pid):
        with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
            status = proc_fields(Path(f"/proc/{pid}/status"))
            if status.get("PPid") == str(agent_pid) and is_live_worker(status):
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                deaths += bool(select.select([handle], [], [], 60)[0])
    return deaths
