"""Runs the stack oracle of tests/oracle, and reads its verdicts."""

import re
import subprocess
from typing import NamedTuple

import pytest

from .profiler import PROGRAM

ORACLE = PROGRAM.parent / "stack-oracle"
_CANNOT_TRACE = 77


class Verdicts(NamedTuple):
    right: int
    marked: int
    wrong: int
    report: str

    @classmethod
    def parse(cls, output: str) -> "Verdicts":
        counts = re.search(r"^right (\d+) marked (\d+) wrong (\d+)$", output, re.MULTILINE)
        assert counts, output
        return cls(*map(int, counts.groups()), output[-4000:])

    @property
    def right_share(self) -> float:
        return self.right / (self.right + self.marked + self.wrong)


def step(*arguments: object) -> Verdicts:
    """`arguments` are the oracle's options, then a command."""
    command = [str(word) for word in (ORACLE, *arguments)]
    result = subprocess.run(
        command, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if result.returncode == _CANNOT_TRACE and "not permitted" in result.stderr:
        pytest.skip("a process may not trace its own child here")
    assert "stack-oracle:" not in result.stderr, result.stderr
    verdicts = Verdicts.parse(result.stdout)
    print(f"right {verdicts.right}, marked {verdicts.marked}, wrong {verdicts.wrong}")
    return verdicts
