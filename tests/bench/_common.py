"""What a benchmark is made of."""

import os
import statistics
from dataclasses import dataclass
from pathlib import Path

from harness.workloads import ROOT

PROGRAM = Path(os.environ.get("CBPFPROF", ROOT / "build/cbpfprof"))


class Unavailable(Exception):
    """This machine cannot run the benchmark."""


@dataclass(frozen=True)
class Figure:
    """Lower is better. The median of `values` has to stay within `must`."""

    name: str
    unit: str
    values: list[float]
    must: float | None = None
    goal: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def missed(self) -> bool:
        return self.must is not None and self.median > self.must


def proc_fields(path: Path) -> dict[str, str]:
    """The "key: value" lines of a file in /proc; none if it has gone."""
    try:
        lines = path.read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
