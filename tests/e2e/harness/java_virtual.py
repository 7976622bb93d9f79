"""Judges the samples of shop.Virtual, whose every stack is known from its innermost frames."""

import re

from .pprof import Sample, Samples
from .stacks import TRUNCATED

DEPTHS = {"browse": 3, "order": 60}
ENTRY = ["Continuation.enter", "Continuation.enterSpecial", "Continuation.run"]


def _names(sample: Sample) -> list[str]:
    """Without packages, parameters, or the class of the workload."""
    names = (re.sub(r"\(.*|^(shop\.Virtual|jdk\.internal\.vm)\.", "", n) for n in sample.names)
    return list(names)


def _is_whole(sample: Sample) -> bool:
    """Fails unless the frames up to any gap are the true ones. The carrier's follow a gap too."""
    names = _names(sample)
    [endpoint] = [name for name in DEPTHS if f"{name}Work" in names]
    callers = names[names.index(f"{endpoint}Work") + 1 :]
    chain = ["down", *["wide", "down"] * DEPTHS[endpoint], endpoint]
    if TRUNCATED not in callers and "[unknown]" not in callers:
        assert callers[: len(chain)] == chain, names
        entry = callers.index(ENTRY[0])
        assert callers[entry : entry + len(ENTRY)] == ENTRY, names
        assert entry < len(chain) + 8, names
        return True
    known = next(i for i, name in enumerate(callers) if re.match(r"\[|StubRoutines", name))
    assert callers[:known][: len(chain)] == chain[:known], names
    return False


def judge_virtual_threads(samples: Samples, method: str = "spin") -> float:
    """Checks all samples that are certain to be in a request's work. Returns the share of the
    whole ones among those under `method`."""
    works = {f"shop.Virtual.{endpoint}Work()" for endpoint in DEPTHS}
    working = samples.where(lambda s: not works.isdisjoint(s.names))
    whole = working.where(_is_whole)

    def count(some: Samples) -> int:
        return some.where(lambda s: method in _names(s)).total

    assert count(working) > 20, samples
    return count(whole) / count(working)
