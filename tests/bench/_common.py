"""What a benchmark is made of."""

import os
import resource
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.workloads import ROOT

PROGRAM = Path(os.environ.get("CBPFPROF", ROOT / "build/cbpfprof"))
OURS = "cbpfprof"
RATIO = "  ours to the peer's"


class Unavailable(Exception):
    """This machine cannot run the benchmark."""


@dataclass(frozen=True)
class Figure:
    """The median of `values` has to stay within `must`. Figures of one name share a row of the
    table, each in its tool's column. One without values shows its `note`."""

    name: str
    unit: str
    values: list[float]
    must: float | None = None
    goal: float | None = None
    tool: str = OURS
    more_is_better: bool = False
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def meets(self, limit: float) -> bool:
        return self.median >= limit if self.more_is_better else self.median <= limit

    @property
    def missed(self) -> bool:
        return self.must is not None and not self.meets(self.must)


def beside(
    peer: str,
    name: str,
    unit: str,
    pairs: list[tuple[float, float]],
    must: float | None = None,
    goal: float | None = None,
) -> Iterator[Figure]:
    """Each pair is ours and the peer's, from one round. The limits are of their ratio."""
    yield Figure(name, unit, [ours for ours, _ in pairs])
    yield Figure(name, unit, [theirs for _, theirs in pairs], tool=peer)
    yield Figure(RATIO, "x", [ours / theirs for ours, theirs in pairs], must, goal, peer)


def proc_fields(path: Path) -> dict[str, str]:
    """The "key: value" lines of a file in /proc; none if it has gone."""
    try:
        lines = path.read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e3
