"""One guest that stays up, and runs commands for the tests on the host."""

import shlex
import shutil
import subprocess
import threading
import time
from pathlib import Path

from harness.profiler import Recording
from harness.workloads import ROOT

from . import debian
from .kernel import Kernel
from .machine import Guest

# Time goes by instructions, 2 ns each. So the host's load changes no result, and an interrupt can
# land on any instruction, not only between the emulator's blocks.
_COUNTED_TIME = ("-icount", "shift=1")
_LIFETIME_S = 1500
_ARM64_PROGRAMS = ("sqlite3", "xz-utils", "coreutils", "dash", "libstdc++6")
_ARM64_RUNTIMES = ("python3-minimal", "php-cli", "nodejs", "default-jre-headless", "ruby", "perl")
_ARM64_RUNTIMES += ("erlang-base", "elixir", "luajit")


def arm64_root() -> Path:
    """Debian's packages for what cbpfprof is built with, some programs, and the runtimes."""
    rows = (line.split() for line in (ROOT / "mk/packages.txt").read_text().splitlines())
    wanted = {r[2] for r in rows if r[:1] in (["build"], ["unit"]) and r[1].startswith("header:")}
    packages = [*_ARM64_PROGRAMS, *_ARM64_RUNTIMES, *sorted(wanted)]
    return debian.unpack("bookworm", "arm64", packages, closure=True)


class Remote:
    def __init__(self, kernel: Kernel, root: Path, shared: Path, counts_time: bool = True) -> None:
        self.shared, self._jobs = shared, 0
        self._console = shared / "console"
        clock = _COUNTED_TIME if counts_time else ()
        guest = Guest(kernel, root, shared, timeout_s=_LIFETIME_S, qemu_arguments=clock)
        server = shutil.copy(Path(__file__).with_name("serve.sh"), shared)

        def boot() -> None:
            with self._console.open("wb") as console:
                guest.run(["sh", server, shared], output=console)

        self._thread = threading.Thread(target=boot)
        self._thread.start()

    def close(self) -> None:
        (self.shared / "end").touch()
        self._thread.join()

    def shell(self, script: str) -> subprocess.CompletedProcess:
        job = self.shared / str(self._jobs)
        self._jobs += 1
        job.with_suffix(".new").write_text(f"cd /tmp\n{script}\n")
        job.with_suffix(".new").rename(job.with_suffix(".sh"))
        while not job.with_suffix(".status").exists():
            assert self._thread.is_alive(), f"the guest has ended:\n{self._console.read_text()}"
            time.sleep(0.05)
        status, out, err = (job.with_suffix(s).read_text() for s in (".status", ".out", ".err"))
        return subprocess.CompletedProcess(script, int(status), out, err)

    def run(self, *command: object) -> subprocess.CompletedProcess:
        """The command has to succeed."""
        result = self.shell(shlex.join(["timeout", "60", *map(str, command)]))
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def put(self, file: Path, path: Path | None = None) -> Path:
        """Copies to the guest's own memory. The shared folder has no stable inodes to probe."""
        copy, path = shutil.copy(file, self.shared / "incoming"), path or file
        self.run("install", "-D", copy, path)
        return path

    def record(self, *arguments: object) -> Recording:
        recording = Recording(self.shared)
        rate = (
            [] if {"-F", "-c", "--probe", "--off-cpu", "--heap"} & set(arguments) else ["-F", "997"]
        )
        result = self.run("cbpfprof", *recording.flags, *rate, *arguments)
        recording.load(result.stdout, result.stderr)
        return recording
