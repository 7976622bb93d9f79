"""Runs the profiler, and checks everything that it writes."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from . import isolation
from .pprof import Profile
from .processes import TIMEOUT_S, Child
from .workloads import ROOT

PROGRAM = Path(os.environ.get("CBPFPROF", ROOT / "build/cbpfprof")).resolve()

# .ci/run looks for these words.
CANNOT_SAMPLE = "needs root, to load BPF programs inside a PID namespace of its own"


def need_privileges() -> None:
    if not isolation.is_isolated():
        pytest.skip(CANNOT_SAMPLE)


class Recording:
    """One run's files. All but `path` and `process` are filled in when the run has ended."""

    process: Child

    def __init__(self, folder: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="recording-", dir=folder))
        self.path = self.folder / "profile.pb.gz"
        self.flags = ["--pprof", self.path, "--folded", self.folder / "folded"]
        self.flags += ["--stats", self.folder / "stats"]

    def load(self, stdout: str, stderr: str) -> None:
        self.stdout, self.stderr = stdout, stderr
        self.profile = Profile(self.path)
        self.samples = self.profile.samples
        self.stats = json.loads((self.folder / "stats").read_text())
        self.folded = (self.folder / "folded").read_bytes().decode("utf-8").split("\n")[:-1]
        self._check_totals()

    def _check_totals(self) -> None:
        stats, samples = self.stats, self.samples
        truncated = sum(stats["truncated"].values())
        assert stats["samples_lost"] == sum(stats["lost"].values())
        assert stats["samples_taken"] == stats["samples_stored"] + stats["samples_lost"]
        assert stats["samples_stored"] == stats["whole_stacks"] + truncated
        if self.profile.default_sample_type == "inuse_space":
            return  # its values are estimates of objects and bytes, and no counts of samples
        assert samples.total == stats["samples_taken"]
        assert samples.under("[lost]").total == stats["samples_lost"]
        assert samples.where(lambda s: s.names[-1:] == ["[truncated]"]).total == truncated
        shown = -1 if self.profile.default_sample_type == "off_cpu" else 0
        folded_total = sum(int(line.rsplit(" ", 1)[1]) for line in self.folded)
        assert folded_total == sum(sample.values[shown] for sample in samples)


class Profiler:
    """Runs in `folder`, at 997 Hz unless a recording's flags give another rate."""

    def __init__(self, folder: Path, program: Path = PROGRAM) -> None:
        self.folder = folder
        self.program = program

    def command(self, *arguments: object) -> list[str]:
        """The command line, for a test that has to start it in its own way."""
        if isolation.could_sample():
            need_privileges()
        return [str(word) for word in (self.program, *arguments)]

    def run(
        self, *arguments: object, prefix: Sequence[object] = (), **options: Any
    ) -> subprocess.CompletedProcess:
        """Runs to the end, whatever the status. `prefix` is a wrapper such as setpriv."""
        defaults = {"cwd": self.folder, "timeout": TIMEOUT_S, "text": True}
        defaults |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        defaults |= {"stderr": subprocess.PIPE}
        return subprocess.run([*map(str, prefix), *self.command(*arguments)], **defaults | options)

    def record(self, *arguments: object, prefix: Sequence[object] = ()) -> Recording:
        """Runs to a successful end."""
        need_privileges()
        recording = Recording(self.folder)
        result = self.run(*recording.flags, *_default_rate(arguments), *arguments, prefix=prefix)
        assert result.returncode == 0, result.stderr
        recording.load(result.stdout, result.stderr)
        return recording

    @contextmanager
    def recording(self, *flags: object) -> Iterator[Recording]:
        """Samples for just as long as the `with` block runs. Pass -a, -p or -t."""
        need_privileges()
        recording = Recording(self.folder)
        log = recording.folder / "stderr"
        # The command starts once sampling has, and its end ends the run.
        gate = ["--", "sh", "-c", "echo ready; read -r _; true"]
        command = self.command(*recording.flags, *_default_rate(flags), *flags, *gate)
        with log.open("wb") as stderr:
            process = recording.process = Child(*command, cwd=self.folder, stderr=stderr)
        try:
            assert process.read_line() == "ready", log.read_text()
            yield recording
            process.communicate(timeout=TIMEOUT_S)
            assert process.returncode == 0, log.read_text()
        finally:
            process.stop()
        recording.load("", log.read_text())


def _default_rate(arguments: Sequence[object]) -> list[str]:
    modes = ("-F", "--freq", "--probe", "--off-cpu", "--heap")
    has_own_rate = any(flag in arguments for flag in modes)
    return [] if has_own_rate else ["-F", "997"]
