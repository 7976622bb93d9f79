"""A real FUSE mount that can be made slow, or to hang."""

import os
import shutil
import subprocess
from pathlib import Path

from .processes import Child

FOR_EVER = -1
FUSE_FLAGS = ("-lfuse3", "-pthread")


class MoodyMount:
    """`folder` is on a disk, and `point` shows it through FUSE."""

    def __init__(self, program: Path, place: Path) -> None:
        self.folder, self.point = place / "behind", place / "fuse"
        self.folder.mkdir()
        self.point.mkdir()
        self.server = Child(program, self.folder, self.point).at_gate()

    def add(self, path: Path) -> Path:
        copy = Path(shutil.copy(path, self.folder))
        os.truncate(copy, 1 << 20)  # the profiler would copy a small new file
        return self.point / copy.name

    def answer_after(self, ms: int) -> None:
        self.server.stdin.write(b"%d\n" % ms)
        self.server.read_line()

    def close(self) -> None:
        """It also frees the processes that wait for it."""
        self.server.stop()
        subprocess.run(["umount", "--lazy", self.point], check=True)
